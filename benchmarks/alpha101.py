"""WorldQuant's 101 formulas, from text to values, on 1,000 stocks × 1,000 days, in CPU time.

The formulas are not part of the repository. Name a file that has one on each line in the variable ALPHA101.
"""

import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paperdesk import Panel
from paperdesk.files.dataset import Dataset
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.language import FEATURES, Formula
from paperdesk.formulas.parser import parse
from paperdesk.market.build import build_panel

from .factor_peers import KunQuant, with_alpha_lib
from .factors import DAYS, STOCKS, made_up
from .harness import best_times, finish, report

FILE = Path(os.environ.get("ALPHA101", "alpha101.txt"))
INDUSTRIES = np.arange(STOCKS) % 30
SETTLED = 300  # days, after which every window is full


def market() -> Panel:
    panel = build_panel(Dataset(made_up(STOCKS)), "us")
    securities = (replace(each, industry=str(code)) for each, code in zip(panel.securities, INDUSTRIES, strict=True))
    return replace(panel, securities=tuple(securities), fields={"total_shares": np.full((DAYS, STOCKS), 1e8)})


def values_of(panel: Panel, formulas: Sequence[Formula], out: np.ndarray | None = None) -> np.ndarray:
    lookback = max(formula.lookback for formula in formulas)
    return Engine(panel, range(DAYS), np.ones((DAYS, STOCKS), bool), lookback).values(formulas, out=out)


def agrees(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """The peers break ties by rounding error and have no correlation in a flat window, which moves others' ranks."""
    ours, theirs = ours[SETTLED::7], theirs[SETTLED::7]
    both = np.isfinite(ours) & np.isfinite(theirs)
    return bool(
        both.any() and np.isclose(ours[both], theirs[both], rtol=0.01, atol=0.01 * ours[both].std()).mean() > 0.95
    )


def compare(panel: Panel, texts: list[str]) -> None:
    formulas = list(map(parse, texts))
    arrays = values_of(panel, list(map(Formula, FEATURES))).swapaxes(1, 2)
    features = dict(zip(FEATURES, np.ascontiguousarray(arrays), strict=True))
    flat = {name: values.ravel() for name, values in features.items()}
    flat |= {"industry": INDUSTRIES, "stocks": np.array(STOCKS)}
    common = [number for number, formula in enumerate(formulas) if "IndNeutralize" not in str(formula)]
    kunquant = KunQuant([[formulas[number] for number in common]], features, "STs")

    out = values_of(panel, formulas)
    seconds, matches = np.empty(len(formulas)), []
    for number, formula in enumerate(formulas):
        began = time.process_time()
        theirs = with_alpha_lib(formula, flat)
        seconds[number] = time.process_time() - began
        matches.append(agrees(out[number], theirs.reshape(STOCKS, DAYS).T))
    blocks = zip(common, kunquant.run(0), strict=True)
    for peer, agreements in {
        "py-alpha-lib": dict(enumerate(matches)),
        "KunQuant": {number: agrees(out[number], x.swapaxes(0, 1).reshape(DAYS, STOCKS)) for number, x in blocks},
    }.items():
        others = [number + 1 for number, same in agreements.items() if not same]
        print(f"{len(agreements) - len(others)} of {len(agreements)} formulas agree with {peer}; not {others}")
        assert len(others) < 0.1 * len(agreements)

    whole, own, peer = best_times(
        lambda: values_of(panel, list(map(parse, texts)), out),
        lambda: values_of(panel, [parse(texts[number]) for number in common], out),
        lambda: kunquant.run(0),
        repeats=2,
        clock=time.process_time,
    )
    detail = f"{own:.2f} s; KunQuant, compiled beforehand, {peer:.2f}; py-alpha-lib {seconds[common].sum():.2f}"
    report(f"The {len(common)} formulas that KunQuant can run", detail, min(peer, seconds[common].sum()) / own, 2)
    report(f"All {len(texts)} formulas", f"{whole:.2f} s; py-alpha-lib {seconds.sum():.2f}", seconds.sum() / whole, 2)


if __name__ == "__main__":
    if not FILE.exists():
        sys.exit(f"{FILE} is missing. Name a file of WorldQuant's 101 formulas in the variable ALPHA101.")
    os.environ["RAYON_NUM_THREADS"] = "1"  # py-alpha-lib's
    np.seterr(all="ignore")
    compare(market(), FILE.read_text().splitlines())
    finish()
