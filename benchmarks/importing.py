"""`paperdesk data import` on 5,000 files of ten years' daily bars: a tenth of them, all, and all once more."""

import tempfile
import time
from pathlib import Path

import pandas as pd

from .harness import PAPERDESK, finish, random_walks, report, usage

FILES, DAYS = 5_000, 2_500


def write_files(folder: Path, count: int) -> None:
    """As an A-share vendor saves them: in Chinese, newest first, and with volume in lots."""
    bars = random_walks(pd.bdate_range("2015-01-05", periods=DAYS), 1, 0.015).round({"close": 2, "open": 2})
    bars = bars.assign(symbol="CODE", volume=12_345, amount=(bars["close"] * 1_234_500).round())[::-1]
    bars.columns = ["股票代码", "日期", "开盘", "最高", "最低", "收盘", "成交量", "成交额"]
    text = bars.to_csv(index=False, float_format="%.2f")
    folder.mkdir()
    for code in range(600_000, 600_000 + count):
        (folder / f"{code}.csv").write_text(text.replace("CODE", str(code)), encoding="utf-8")


def measure(source: Path) -> tuple[float, float]:
    """Megabytes at the peak, and seconds."""
    command = [*PAPERDESK, "data", "import", str(source), "--market", "cn", "--out", f"{source}-dataset"]
    began = time.perf_counter()
    peak = usage(command)[1]
    return peak, time.perf_counter() - began


def main(folder: Path) -> None:
    write_files(folder / "tenth", FILES // 10)
    write_files(folder / "all", FILES)
    _, tenth = measure(folder / "tenth")
    runs = {"Memory to import": measure(folder / "all"), "Memory to import again": measure(folder / "all")}
    for work, (peak, seconds) in runs.items():
        detail = f"{seconds:.0f} s for {FILES * DAYS:,} bars"
        report(f"{work}, {FILES:,} files", detail, peak, 2_000, at_most=True, unit=" MB")
    whole = runs["Memory to import"][1]
    report("Time for ten times the files", f"{tenth:.1f} s, then {whole:.1f} s", whole / tenth, 10, at_most=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
