"""Evaluating, scoring and mining formulas on 1,000 stocks × 1,000 days, and mining at ten times the stocks."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from paperdesk.plugins.factors.features import EvalSample
from paperdesk.plugins.factors.mining import Miner
from paperdesk.plugins.factors.params import FactorsParams
from paperdesk.plugins.factors.vocabulary import grammar_for

from paperdesk import Panel
from paperdesk.files.dataset import Dataset
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.features import features_of
from paperdesk.formulas.grammar import Grammar
from paperdesk.formulas.language import PAPER_FEATURES, Formula
from paperdesk.formulas.ranks import CorrelationTarget
from paperdesk.market.build import build_panel

from .factor_peers import KunQuant, with_bottleneck
from .harness import PAPERDESK, best_times, finish, random_walks, report, usage

DAYS = STOCKS = 1_000
REACH = 100
ODD_WINDOWS = (9, 21, 29, 41, 49)  # in which the lower median is the one that bottleneck computes


def made_up(stocks: int) -> pd.DataFrame:
    bars, generator = random_walks(pd.bdate_range("2010-01-01", periods=DAYS), stocks, 0.02), np.random.default_rng(0)
    above, below, volume = generator.lognormal([[-5], [-5], [13]], 0.5, (3, len(bars)))
    bars = bars.assign(high=bars["high"] * (1 + above), low=bars["low"] * (1 - below), volume=volume)
    return bars.assign(amount=volume * (bars["high"] + bars["low"]) / 2)


def agrees(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """The peers' running sums drift, and they treat flat windows and infinities in their own ways."""
    both = np.isfinite(ours[REACH:] + theirs[REACH:])
    close = np.isclose(ours[REACH:][both], theirs[REACH:][both], rtol=1e-4, atol=1e-8)
    return bool(close.mean() > 0.99) if both.any() else bool(np.isnan(ours[REACH:]).mean() > 0.99)


def require_agreement(peer: str, matches: Sequence[bool]) -> None:
    assert np.mean(matches) > 0.95, f"only {sum(matches)} of {len(matches)} formulas agree with {peer}"
    print(f"{sum(matches)} of {len(matches)} formulas agree with {peer}", flush=True)


def evaluate(panel: Panel) -> tuple[np.ndarray, float]:
    """Returns some formula's values, and bottleneck's seconds for a formula."""
    drafts = dict.fromkeys(Grammar(windows=ODD_WINDOWS).sample(5_000, np.random.default_rng(0)).formulas)
    formulas = [each for each in drafts if each and 8 <= len(each.tokens) <= 12 and each.lookback <= REACH][:200]
    engine = Engine(panel, range(DAYS), np.ones((DAYS, STOCKS), bool), REACH)
    fields = engine.values([Formula(name) for name in PAPER_FEATURES])
    features = {name: np.ascontiguousarray(values.T) for name, values in zip(PAPER_FEATURES, fields, strict=True)}
    no_median = [formula for formula in formulas if "Med" not in str(formula)]
    kunquant = KunQuant([[formula] for formula in formulas], features, "TS")

    def compiled(formula: Formula) -> np.ndarray:
        return kunquant.run(formulas.index(formula))[0]

    ours = (engine.values([formula])[0] for formula in formulas)
    matches = [
        (agrees(values, with_bottleneck(formula, features).T), agrees(values, compiled(formula)))
        for formula, values in zip(formulas, ours, strict=True)
    ]
    for peer, each in zip(("bottleneck", "KunQuant"), zip(*matches, strict=True), strict=True):
        require_agreement(peer, each)

    def compare(name: str, some: list[Formula], goal: float) -> float:
        own, bottleneck, kunquant = np.divide(
            best_times(
                lambda: engine.stream(some, lambda *_: None),
                lambda: sum(1 for _ in map(with_bottleneck, some, [features] * len(some))),
                lambda: sum(1 for _ in map(compiled, some)),
                repeats=2,
            ),
            len(some),
        )
        detail = f"{own * 1e3:.1f} ms a formula; bottleneck {bottleneck * 1e3:.1f}, KunQuant {kunquant * 1e3:.1f}"
        report(f"Evaluate {len(some)} formulas, {name}", detail, min(bottleneck, kunquant) / own, goal)
        return bottleneck

    compare("without Med", no_median, 2)
    target = CorrelationTarget(np.random.default_rng(1).normal(size=(DAYS, STOCKS)))
    ics = np.empty((len(no_median), DAYS))

    def take_ics(some: slice, days: slice, block: np.ndarray) -> None:
        ics[some, days] = [target.pearson(values, days) for values in block]

    seconds = best_times(
        lambda: engine.stream(no_median, take_ics),
        lambda: sum(1 for _ in map(compiled, no_median)),
        repeats=2,
    )
    own, peer = np.divide(seconds, len(no_median))
    detail = f"{own * 1e3:.1f} ms a formula; KunQuant only evaluates in {peer * 1e3:.1f}"
    report("Evaluate those and take the IC", detail, peer / own, 2)
    return fields[PAPER_FEATURES.index("volume")], compare("with Med", formulas, 5)


def score(values: np.ndarray) -> float:
    """Returns numpy's seconds for the IC alone."""

    def standardised(x: np.ndarray) -> np.ndarray:
        x = x - np.nanmean(x, axis=1, keepdims=True)
        return np.nan_to_num(x / np.sqrt(np.nansum(x * x, axis=1, keepdims=True)))

    def ranked(x: np.ndarray) -> np.ndarray:
        ranks = np.empty(x.shape)
        np.put_along_axis(ranks, x.argsort(axis=1), np.arange(STOCKS), axis=1)
        return np.where(np.isnan(x), np.nan, ranks)

    returns = np.random.default_rng(1).normal(size=values.shape)
    target, labels, ranked_labels = CorrelationTarget(returns), standardised(returns), standardised(ranked(returns))
    contestants = (
        lambda: target.correlations(values),
        lambda: np.vecdot(standardised(values), labels),
        lambda: np.vecdot(standardised(ranked(values)), ranked_labels),
    )
    np.testing.assert_allclose(contestants[0](), (contestants[1](), contestants[2]()), atol=1e-9)
    own, ic, rank_ic = best_times(*contestants)
    detail = f"{own * 1e3:.1f} ms; numpy {ic * 1e3:.1f} + {rank_ic * 1e3:.1f}"
    report("Score a formula: IC and rank IC", detail, (ic + rank_ic) / own, 5)
    return ic


def mine(panel: Panel, peer_seconds: float) -> None:
    """Against a full pool. Formulas that come again, or look back too far, cost time and do not count."""
    every_day = {"preset": "paper", "guided": True}
    for name, settings in {
        "random formulas, judged on every sixth day": {"search": "random", "language": "paper", "stride": 6},
        "the default: PPO in the wider language, judged on every day": {},
        "TRPO and an LSTM, judged on every day": every_day,
        "PPO and an LSTM, judged on every day": every_day | {"search": "ppo"},
    }.items():
        params = FactorsParams(**settings)
        sample = EvalSample(panel, range(DAYS), params, params.stride or 1)
        miner = Miner(sample, grammar_for(params, features_of(panel)), params, 0)
        while len(miner.pool) < params.pool:
            miner.play_round()
        before, began = len(miner.tried), time.perf_counter()
        for _ in range(512 // params.rollout):
            miner.play_round()
        seconds = (time.perf_counter() - began) / (len(miner.tried) - before)
        detail = f"{1 / seconds:.0f} new formulas a second; bottleneck evaluates and scores {1 / peer_seconds:.0f}"
        report(f"Mine with {name}", detail, peer_seconds / seconds, 8.9 if params.search == "random" else 2)


def scale(folder: Path) -> None:
    used = []
    for stocks in (500, 5_000):
        made_up(stocks).to_parquet(folder / "bars.parquet")
        options = f"train factors --data bars.parquet --market us --out m{stocks} --seeds 1 --set steps=20000"
        began = time.perf_counter()
        peak = usage([*PAPERDESK, *options.split()], cwd=folder)[1]
        used.append((time.perf_counter() - began, peak))
    for name, unit, (few, many) in zip(("time", "memory"), ("s", "MB"), zip(*used, strict=True), strict=True):
        detail = f"{few:,.0f} {unit} for 500 stocks, {many:,.0f} for 5,000"
        report(f"Mining ten times the stocks: {name}", detail, many / few, 11, at_most=True)


if __name__ == "__main__":
    np.seterr(all="ignore")
    market = build_panel(Dataset(made_up(STOCKS)), "us")
    some_values, evaluation = evaluate(market)
    mine(market, evaluation + score(some_values))
    with tempfile.TemporaryDirectory() as scratch:
        scale(Path(scratch))
    finish()
