"""The peak memory of `paperdesk replay --out` on a million bars, long and wide, from Parquet and from CSV."""

import tempfile
import time
from pathlib import Path

import pandas as pd

from .harness import PAPERDESK, finish, random_walks, report, usage


def main(folder: Path) -> None:
    long = random_walks(pd.date_range("2020-01-01", periods=1_000_000, freq="min"), 1, 0.0005)
    long.to_parquet(folder / "long.parquet")
    long.to_csv(folder / "long.csv", index=False, float_format="%.2f")
    random_walks(pd.bdate_range("2010-01-01", periods=2_000), 500, 0.015).to_parquet(folder / "wide.parquet")
    for file in ("long.parquet", "long.csv", "wide.parquet"):
        command = [*PAPERDESK, "replay", "sma-cross", "--data", file, "--market", "us", "--out", "out"]
        began = time.perf_counter()
        peak = usage(command, cwd=folder)[1]
        detail = f"{time.perf_counter() - began:.1f} s for the whole command"
        report(f"Memory for a million bars, {file}", detail, peak, 1_000, at_most=True, unit=" MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
