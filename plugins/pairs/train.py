"""Training for a single pair: select a cointegrated pair on training data alone, then fit a DQN to trade it."""

import warnings
from dataclasses import asdict
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import false_discovery_control
from statsmodels.tsa.stattools import adfuller, coint

from paperdesk import InputError, Panel
from paperdesk.learning.dqn.train import fit, play_greedily
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training, account_metrics
from paperdesk.market.feature_cache import cached
from paperdesk.market.times import DAY
from paperdesk.market.venues import require_shorts

from .env import PairsEnv, reward_unit
from .features import Pair, history_bars, input_names, pair_features
from .network import build_network
from .pace import step_bars, steps_a_year
from .params import PairsParams

_MIN_STEPS = 60
_MAX_EPISODE = 2_500  # steps on intraday bars, where one pass over a span may take a hundred thousand
_VALIDATION_EPISODES = 8  # for each pair, which share those steps
_CANDIDATES_SHOWN = 10
_MAX_TESTS = 5_000  # the most correlated pairs, where there are more
_MAX_POINTS = 2_500  # a longer span is thinned evenly, which leaves cointegration as it is
_UNIT_ROOT_P = 0.01
_CONFIRMED_WITHIN = 2.0  # the spread's root mean square in validation, in training deviations


def train_single(params: PairsParams, training: Training) -> Model:
    panel = training.panel
    require_shorts(panel.market, "pairs")
    span, validation = training.split(params.validation_share)
    every = params.every or 1
    _require_bars(range(max(span.start, history_bars(params, every) - 1), span.stop), params, every)
    span = _from_first_prices(panel, span)
    validation = validation if len(validation) > 1 else range(0)
    pairs, covariance, facts = _select_pairs(panel, span, validation, params)
    model = partial(training.model, params, validation, features=input_names(params))
    if not pairs:
        facts["summary"] = f"No pair passed, of {facts['considered']:,} considered, so this model stays flat."
        return model({}, steps=0, metrics={}, facts=facts)

    pair, pool = pairs[0], pairs[: params.pool]  # it trades the first, and learns from all
    steps = history_bars(params)
    every = params.every or step_bars(pair, panel[span.start : span.stop], steps, steps)
    # A symbol that listed just before the span has no inputs until its windows are full.
    ready = np.all([np.isfinite(pair_features(member, panel, params, every)).all(axis=1) for member in pool], axis=0)
    rows = range(max(span.start, int(np.flatnonzero(~ready).max(initial=-1)) + 1), span.stop)
    _require_bars(rows, params, every)
    if params.mirror:
        pool += [Pair(p.b, p.a, hedge=1 / p.hedge, deviation=p.deviation / p.hedge) for p in pool]

    make_env = partial(PairsEnv, training, params, every)
    is_intraday = panel.interval < DAY
    train_env = make_env(pool, rows, params.accounts, params.episode or (_MAX_EPISODE if is_intraday else 0))
    if is_intraday and len(validation) > _MAX_EPISODE * every:
        eval_env = make_env(pool, validation, len(pool) * _VALIDATION_EPISODES, _MAX_EPISODE // _VALIDATION_EPISODES)
    else:
        eval_env = make_env(pool, validation, len(pool)) if validation else None
    scale = steps_a_year(panel, every) ** 0.5
    validate = (lambda learner: play_greedily(learner, eval_env) * scale) if eval_env else None
    fitted = fit(build_network(params, training.seeds), train_env, params, training, validate)

    metrics = {}
    for name, played_rows in {"train": rows, "validation": validation}.items():
        if played_rows:
            env = make_env([pair], played_rows, 1)
            play_greedily(fitted.learner, env)
            metrics |= account_metrics(name, env.broker)
    how = "as asked" if len(panel.symbols) == 2 else f"the best of {facts['considered']:,} pairs"
    pace = f", deciding every {every:,} bars" if every > 1 else ""
    ending = f"Training ended as {fitted.stop_reason}."
    facts |= {"every": every} if every > 1 else {}
    facts |= {
        "pair": asdict(pair),
        "reward_unit": reward_unit(pair, panel[rows.start : rows.stop], params, every),
        "summary": f"Trades {pair}, {how}, hedge ratio {pair.hedge:.2f}{pace}. {ending}",
    }
    return model(fitted.tensors | {"covariance": covariance}, steps=fitted.steps, metrics=metrics, facts=facts)


def _require_bars(rows: range, params: PairsParams, every: int) -> None:
    if len(rows) < _MIN_STEPS * every:
        raise TooLittleData(
            f"pairs has {len(rows):,} bars to learn from and needs {_MIN_STEPS * every:,}, each with "
            f"{history_bars(params, every):,} unbroken bars of prices and series up to it. Give a longer span, or "
            f"{'a smaller `every`, or ' if every > 1 else ''}shorter windows with --set windows=[5,60]."
        )


def _from_first_prices(panel: Panel, span: range) -> range:
    """Return the span from the bar by which all the symbols that trade in its first session have a price."""
    days = panel.clock["day"]
    first_session = panel.bars["mark"][span.start : days.searchsorted(days[span.start], "right")]
    return span[int(np.isfinite(first_session).sum(axis=1).argmax()) :]


class _Selection(NamedTuple):
    pairs: list[Pair]  # the chosen pair and then the other cointegrated ones, best first; empty if none was chosen
    covariance: np.ndarray  # of the log prices of facts["symbols"], which have prices throughout training
    facts: dict[str, Any]


def _select_pairs(panel: Panel, span: range, validation: range, params: PairsParams) -> _Selection:
    """Test pairs for correlation, unit roots and Engle-Granger cointegration, and choose the best one that passes.

    With only two symbols their pair is chosen anyway, and its tests are only reported.
    """
    sample = panel[span.start : span.stop : -(-len(span) // _MAX_POINTS)]
    priced = np.isfinite(sample.adjusted()).all(axis=0) & (np.ptp(sample.adjusted(), axis=0) > 0)
    symbols = [symbol for symbol, ok in zip(panel.symbols, priced & sample.bars["member"][-1], strict=True) if ok]
    if len(symbols) < 2:
        fix = "Choose other symbols, or a later --from."
        raise InputError(f"Fewer than two symbols have moving prices from {panel.label(span.start)} on. {fix}")
    sample = sample.only(symbols)
    strict = params.selection == "strict"
    forced = len(panel.symbols) == 2
    covariance = np.cov(np.log(sample.adjusted()).T)
    prices = np.log(sample.adjusted()) if strict else sample.bars["mark"]
    lags = {"maxlag": 1, "autolag": None} if strict else {}

    industries = np.array([security.industry or "" for security in sample.securities])
    firsts, seconds = np.nonzero(np.triu((industries[:, None] == industries) | forced, 1))
    correlations = np.corrcoef(prices.T)[firsts, seconds]
    ranked = np.argsort(-correlations, kind="stable")
    # Even if none is correlated enough, the nearest are tested, to show why they were rejected.
    tested = ranked[: np.clip((correlations > params.min_correlation).sum(), 5, _MAX_TESTS)]
    p_values = np.ones(len(firsts))
    p_values[tested] = _cointegration_p(prices, firsts[tested], seconds[tested], **lags)
    # Benjamini-Hochberg, over every pair that could have been chosen.
    corrected = false_discovery_control(p_values) if len(p_values) > 1 else p_values

    @cache
    def has_unit_root(column: int) -> bool:
        with warnings.catch_warnings(action="ignore"):
            level_p = adfuller(prices[:, column], **lags)[1]
            change_p = adfuller(np.diff(prices[:, column]), **lags)[1]
        return level_p >= _UNIT_ROOT_P > change_p

    def fitted_pair(index: int) -> Pair:
        legs = [firsts[index], seconds[index]]
        return Pair.fitted(symbols[legs[0]], symbols[legs[1]], covariance[np.ix_(legs, legs)])

    def verdict(index: int) -> str:
        if correlations[index] <= params.min_correlation:
            return "too little correlation"
        if p_values[index] >= params.max_p:
            return "not cointegrated"
        if not (has_unit_root(firsts[index]) and has_unit_root(seconds[index])):
            return "a price fails the unit-root test"
        if strict and corrected[index] >= params.max_p:
            return "may be chance among so many"
        if strict and validation and not _stays_together(fitted_pair(index), panel, span, validation, params):
            return "drifted apart in validation"
        return "passed"

    # The slope of the steadier price on the other. It is at most 1, where equal shares hedge each other.
    deviations = np.sort(prices.std(axis=0)[np.array([firsts, seconds])], axis=0)
    coefficients = correlations * deviations[0] / deviations[1]
    by_p_value = sorted(tested, key=p_values.__getitem__)
    preferred = by_p_value if strict else sorted(tested, key=lambda index: -coefficients[index])
    chosen = next((index for index in preferred if forced or verdict(index) == "passed"), None)
    order = sorted(by_p_value, key=lambda index: index != chosen)
    candidates = [
        {
            "pair": str(fitted_pair(index)),
            "correlation": round(correlations.item(index), 3),
            "p": float(f"{p_values[index]:.2g}"),
            **(
                {"corrected p": float(f"{corrected[index]:.2g}")}
                if strict
                else {"coefficient": round(coefficients.item(index), 3)}
            ),
            "verdict": verdict(index),
        }
        for index in order[:_CANDIDATES_SHOWN]
    ]
    pairs = [fitted_pair(index) for index in order if index == chosen or p_values[index] < params.max_p]
    facts = {"pair": None, "symbols": symbols, "considered": len(firsts), "candidates": candidates}
    return _Selection([] if chosen is None else pairs, covariance, facts)


@cached
def _cointegration_p(prices: np.ndarray, firsts: np.ndarray, seconds: np.ndarray, **lags: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # statsmodels warns of near-identical prices
        return np.array([coint(prices[:, a], prices[:, b], **lags)[1] for a, b in zip(firsts, seconds, strict=True)])


def _stays_together(pair: Pair, panel: Panel, span: range, validation: range, params: PairsParams) -> bool:
    spread = pair.log_spread(panel)
    later = (spread[validation.start : validation.stop] - spread[span.start : span.stop].mean()) / pair.deviation
    # Only the sessions' closes count as a break, since among thousands of intraday bars a sound spread strays as far.
    closes = np.diff(panel.clock["day"][validation.start : validation.stop], append=-1) != 0
    is_unbroken = np.abs(later[closes]).max() <= (params.break_at or np.inf)
    return np.sqrt(np.mean(later**2)) <= _CONFIRMED_WITHIN and is_unbroken
