"""Past a limit the refusal comes before the cost: all of these run in one process with little memory and CPU time."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

CAPPED = """
import json, resource, sys, time
import paperdesk.market.build, paperdesk.loading
from paperdesk.cli.main import app
from paperdesk.errors import InputError

held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (held + 1_000_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60,) * 2)
for command in json.load(sys.stdin):
    try:
        app(command, standalone_mode=False)
    except InputError as error:
        print(str(error)[:300])
"""
PRICES = ["open", "high", "low", "close"]
HEADER = "symbol,time,open,high,low,close"


def sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def test_what_is_past_a_limit_is_refused_under_a_cap(tmp_path):
    sparse(tmp_path / "huge.csv", 3_000_000_000)
    sparse(tmp_path / "manifest/manifest.json", 3_000_000_000)
    sparse(tmp_path / "weights/weights.safetensors", 5_000_000_000)
    (tmp_path / "weights/manifest.json").write_text('{"format": 1}')
    (tmp_path / "wide.csv").write_text(HEADER + ",x" * 20_000 + "\n")
    (tmp_path / "padded.csv").write_text(HEADER + ",x" * 9_000 + "\n" + "A\n" * 200_000)
    (tmp_path / "long.csv").write_text(f"{HEADER}\n{'A' * 1_000_000},2024-01-02,1,1,1,1\n")
    seconds = [f"A,2024-01-02 00:00:0{n}Z,1,1,1,1\n" for n in range(5)]
    (tmp_path / "span.csv").write_text("".join([f"{HEADER}\nA,1924-01-02 00:00:00Z,0,0,0,0\n", *seconds]))

    with pq.ParquetWriter(tmp_path / "rows.parquet", pa.schema({"close": pa.null()})) as writer:
        for _ in range(101):
            writer.write_table(pa.table({"close": pa.nulls(1_000_000)}))
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["9" * 1_000_000])
    pq.write_table(pa.table({"close": repeated}), tmp_path / "text.parquet", compression="zstd")
    for name, count in (("symbols", 100_001), ("panel", 8_000)):
        table = {"symbol": np.arange(count).astype(str), "time": pd.date_range("2000", periods=count, freq="h")}
        pd.DataFrame(table | dict.fromkeys(PRICES, 1.0)).to_parquet(tmp_path / f"{name}.parquet")

    shown = {
        "huge.csv": "bytes, which is past the limit",
        "wide.csv": "columns, which is past the limit",
        "padded.csv": "cells, which is past the limit",
        "long.csv": "longer than 100 characters",
        "span.csv": "limit of 200,000,000 steps",
        "rows.parquet": "rows, which is past the limit",
        "text.parquet": "bytes of text once unpacked",
        "symbols.parquet": "symbols, which is past the limit",
        "panel.parquet": "limit of 50,000,000 bars",
    }
    cases = {f"data show {name} --market crypto": words for name, words in shown.items()} | {
        "replay pairs --data long.csv --market us --model manifest": "limit of 20,000,000",
        "replay pairs --data long.csv --market us --model weights": "limit of 4,000,000,000",
        f"factor {'low+' * 100_000}low --data long.csv --market us": "characters is past the limit",
        f"factor {'Abs(' * 300}low{')' * 300} --data long.csv --market us": "nested",
    }
    commands, one_thread = json.dumps([command.split() for command in cases]), os.environ | {"OMP_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, "-c", CAPPED], input=commands, cwd=tmp_path, env=one_thread, text=True, capture_output=True
    )
    assert run.returncode == 0, run.stderr[-2_000:]
    for words, message in zip(cases.values(), run.stdout.splitlines(), strict=True):
        assert words in message
