"""The default book of pairs against a GGR book of the same size, walking forward after costs on your own US data."""

import argparse
import os
import tempfile
from pathlib import Path

from paperdesk import api

from .harness import finish, report


def main(data: Path, test_from: str, folds: int) -> None:
    evaluation = api.evaluate("pairs", api.load(data, "us"), test_from=test_from, folds=folds)
    book, ggr = (evaluation.table.loc[name] for name in ("pairs", "ggr"))
    lead = evaluation.returns["pairs"] - evaluation.returns["ggr"]
    t_statistic = lead.mean() / lead.sem()
    detail = f"{book['total_return']:+.2%} against {ggr['total_return']:+.2%}; the daily lead has t = {t_statistic:.1f}"
    report("The book's return less GGR's", detail, 100 * (book["total_return"] - ggr["total_return"]), 0, unit="%")
    detail = f"{book['sharpe']:.2f} against {ggr['sharpe']:.2f}. {evaluation.sentence}"
    report("The book's Sharpe ratio less GGR's", detail, book["sharpe"] - ggr["sharpe"], 0, unit="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--test-from", default="2014-01-02")
    parser.add_argument("--folds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_DATA_HOME"] = scratch  # so that the run does not count among your own trials
        main(**vars(parser.parse_args()))
    finish()
