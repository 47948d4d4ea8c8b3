"""The table in docs/factors.md: `python -m benchmarks.factors_study DATASETS [PANEL [ROW]]`."""

import json
import sys
import tempfile
import time

from .harness import paperdesk

LATER = "--from 2015-01-05 --validate-from 2019-01-01 --to 2020-12-31", "--from 2021-03-01 --to 2024-03-01"
SPANS = {
    "cn-2006-2020": (
        "--from 2010-01-01 --validate-from 2015-01-01 --to 2016-12-31",
        "--from 2017-01-01 --to 2020-07-20",
    ),
    "cn-csi1000-adjusted": LATER,
    "cn-2014-2024": LATER,
}
ONE_SEEDS_TIME = "--seeds 1 --budget 40s --set steps=10000000"
ROWS = {
    "default": "",
    "paper": "--seeds 1 --set preset=paper",
    "trees": "--seeds 1 --set search=trees",
    **{search: f"{ONE_SEEDS_TIME} --set search={search}" for search in ("random", "genetic", "ppo", "trpo")},
}


def row(panel: str, name: str) -> None:
    data, (train, test) = f"--data {sys.argv[1]}/{panel} --market cn", SPANS[panel]
    with tempfile.TemporaryDirectory() as model:
        began = time.perf_counter()
        tried = paperdesk(f"train factors {data} {train} --out {model} {ROWS[name]}")["facts"]["tried"]
        seconds = time.perf_counter() - began
        pool = paperdesk(f"factor {data} {test} --model {model}")[0]
        traded = paperdesk(f"replay factors {data} {test} --model {model}")
    cells = [panel, name, f"{tried:,} in {seconds:.0f} s", f"{pool['rank_ic']:.1%}", f"{pool['icir']:.2f}"]
    cells += [f"{pool['coverage']:.1%}", *(f"{run['annual_return']:+.1%}" for run in (traded, traded["benchmark"]))]
    print("|", " | ".join(cells), "|", flush=True)
    print(json.dumps({"pool": pool, "replay": traded | {"positions": None}}), file=sys.stderr)


for panel in sys.argv[2:3] or SPANS:
    for name in sys.argv[3:] or ROWS:
        row(panel, name)
