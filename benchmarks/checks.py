"""Loading a whole A-share market with the data checks, and without. An argument names a dataset to load."""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from paperdesk.market import build, groups
from paperdesk.market.checks.actions import ActionFindings
from paperdesk.market.checks.sessions import SessionCheck

from .harness import best_times, finish, random_walks, report

STOCKS, DAYS = 4_000, 2_500
NO_CHECKS = {"check_volumes": lambda table, _: (table, []), "check_actions": lambda *_: ActionFindings()}


def write_market(folder: Path) -> Path:
    """Write stocks with amounts, listing dates and a dividend of 1% each year, which shows in `pre_close`."""
    days, codes = pd.bdate_range("2010-01-04", periods=DAYS), [f"{600_000 + n}.SH" for n in range(STOCKS)]
    bars = random_walks(days, STOCKS, 0.02).rename(columns={"time": "date"})
    rows, prices = np.arange(len(bars)) % DAYS, ["open", "high", "low", "close"]
    bars[prices] = bars[prices].mul(0.99 ** (rows // 250), axis=0).round(2)
    bars.assign(
        symbol=bars["symbol"].cat.rename_categories(codes),
        volume=1e6,
        amount=1e6 * bars["close"],
        pre_close=(bars["close"].shift() * np.where(rows % 250, 1, 0.99)).round(2).where(rows > 0),
    ).to_parquet(folder / "bars.parquet")
    pd.DataFrame({"symbol": codes, "listed": days[0]}).to_parquet(folder / "securities.parquet")
    return folder


def main(dataset: Path) -> None:
    def checked() -> tuple[int, ...]:
        return build.load_panel(dataset, "cn").bars.shape

    def unchecked() -> None:
        with (
            patch.multiple(groups, **NO_CHECKS),
            patch.object(build, "check_listings", lambda dataset, _: (dataset, [])),
            patch.object(SessionCheck, "apply", lambda *_: np.zeros(0, int)),
        ):
            checked()

    days, stocks = checked()
    ours, without = best_times(checked, unchecked)
    detail = f"{ours:.2f} s, and {without:.2f} s without them, for {stocks:,} stocks over {days:,} days"
    report("Loading with the data checks", detail, ours / without, 1.3, at_most=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else write_market(Path(scratch)))
    finish()
