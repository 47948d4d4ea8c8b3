"""Training for the book: repeat its selection through the past, and fit one DQN to trade whatever was chosen."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from statsmodels.tsa.adfvalues import mackinnonp

from paperdesk import InputError, Panel
from paperdesk.broker.broker import Broker
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit, play_greedily
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training
from paperdesk.market.venues import require_shorts

from ..features import Pair
from ..pace import step_bars, steps_a_year
from ..params import PairsParams
from .env import BookEnv, Episodes
from .inputs import Fits, bar_returns, input_names, spreads, step_returns, trading_costs
from .network import BookNetwork
from .orders import book_size
from .selection import PASSED, Selection, fewest_steps, select

_MIN_STEPS = 60
_MAX_SELECTIONS = 200  # a span with more is sampled evenly
_MAX_POINTS = 2_500  # for the selection that sets the length of a step
_CANDIDATES_SHOWN = 10


class _Past(NamedTuple):
    """The bars that training reads, with all that is needed to select pairs on any of them."""

    panel: Panel
    returns: np.ndarray  # of each bar
    params: PairsParams
    critical_value: float
    every: int = 1

    def steps_up_to(self, row: int, count: int) -> np.ndarray:
        return step_returns(self.returns[max(row + 1 - count * self.every, 0) : row + 1], self.every)

    def selection(self, row: int) -> Selection | None:
        returns = self.steps_up_to(row, self.params.formation)
        return select(returns, self.panel[row : row + 1], self.params, self.critical_value)


def train_book(params: PairsParams, training: Training) -> Model:
    panel = training.panel
    require_shorts(panel.market, "pairs")
    span, validation = training.split(params.validation_share)
    past = _Past(panel, bar_returns(panel), params, critical_value(params.max_p))
    past = past._replace(every=params.every or _step_bars(past, span))
    rows = range(max(span.start, fewest_steps(params) * past.every), span.stop)
    _require_bars(rows, params, past.every)
    latest = past.selection(len(panel) - 1)
    if latest is None:
        needed = f"{fewest_steps(params) * past.every:,} bars of moving prices up to {panel.label(-1)}"
        raise InputError(f"Fewer than two symbols have {needed}. Choose other symbols, or a later --to.")

    facts: dict[str, Any] = {"every": past.every, "critical_value": past.critical_value}
    facts |= {"considered": len(latest.verdicts), "candidates": _candidates(latest, panel)}
    episodes = _episodes(past, training, rows)
    validation_episodes = _episodes(past, training, validation)
    validation = validation if validation_episodes else range(0)
    model = partial(training.model, params, validation, features=input_names(params))
    if episodes is None:
        summary = f"No pair ever passed, of {facts['considered']:,} considered, so this model stays flat."
        return model({}, steps=0, metrics={}, facts=facts | {"learned_from": 0, "summary": summary})

    make_env = partial(BookEnv, training, params, past.every, length=params.episode or params.reselect)
    envs = {"train": make_env(episodes)}
    if validation_episodes:
        envs["validation"] = make_env(validation_episodes)

    def score(name: str, learner: DQN) -> np.ndarray:
        return play_greedily(learner, envs[name]) * steps_a_year(panel, past.every) ** 0.5

    validate = partial(score, "validation") if validation else None
    fitted = fit(BookNetwork(params, training.seeds), envs["train"], params, training, validate)
    metrics = {f"{name} score": score(name, fitted.learner).tolist() for name in envs}
    pace = f", deciding every {past.every:,} bars" if past.every > 1 else ""
    facts["learned_from"] = len(episodes.row)
    facts["summary"] = (
        f"Trades a book of up to {book_size(params, panel):,} pairs{pace}. It learned from {len(episodes.row):,} "
        f"choices of a pair, and would now watch {len(latest.chosen.a):,} of {facts['considered']:,} pairs. "
        f"Training ended as {fitted.stop_reason}."
    )
    return model(fitted.tensors, steps=fitted.steps, metrics=metrics, facts=facts)


def critical_value(p_value: float) -> float:
    """Return the Engle-Granger statistic that has this p-value, so that trading needs no statsmodels."""
    return round(float(brentq(lambda statistic: _p_value(statistic) - p_value, -100, 100)), 6)  # pyright: ignore


def _p_value(statistic: float) -> float:
    return float(mackinnonp(statistic, regression="c", N=2))


def _require_bars(rows: range, params: PairsParams, every: int) -> None:
    if len(rows) < _MIN_STEPS * every:
        raise TooLittleData(
            f"pairs has {len(rows):,} bars to learn from and needs {_MIN_STEPS * every:,}, after "
            f"{fewest_steps(params) * every:,} for its first selection. Give a longer span, or a smaller "
            f"{'`every` or ' if every > 1 else ''}`formation`."
        )


def _step_bars(past: _Past, span: range) -> int:
    """Return the bars from one decision to the next, by the half-life of the whole span's most cointegrated pair."""
    thinning = -(-len(span) // _MAX_POINTS)
    whole_span = past.params.model_copy(update={"formation": max(len(span) // thinning, past.params.formation)})
    selection = past._replace(params=whole_span, every=thinning).selection(span.stop - 1)
    if selection is None or np.isnan(selection.tested.statistic).all():
        return 1
    tests, symbols = selection.tested, past.panel.symbols
    best = np.nanargmin(tests.statistic)
    pair = Pair(symbols[tests.a[best]], symbols[tests.b[best]], tests.hedge[best], tests.deviation[best])
    legs = past.panel[span.start : span.stop].only([pair.a, pair.b])
    both_priced = legs[int(np.isfinite(legs.adjusted()).all(axis=1).argmax()) :]
    return step_bars(pair, both_priced, fewest_steps(past.params), past.params.formation)


def _episodes(past: _Past, training: Training, rows: range) -> Episodes | None:
    """Return the pairs that the book would have chosen during `rows`, or None if it would have chosen none."""
    steps = min(past.params.reselect, (len(rows) - 1) // past.every)
    parts = list(_chosen_pairs(past, training, rows, steps)) if steps > 0 else []
    return Episodes(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _chosen_pairs(past: _Past, training: Training, rows: range, steps: int) -> Iterator[Episodes]:
    params, bars = past.params, steps * past.every
    broker = Broker(past.panel, training.terms, recorded=False)
    starts = range(rows.stop - 1 - bars, rows.start - 1, -bars)  # from the end, so that the newest bars are used
    for row in starts[:: -(-len(starts) // _MAX_SELECTIONS)]:
        selection = past.selection(row)
        if selection is None or not len(selection.chosen.a):
            continue
        chosen, count = selection.chosen, len(selection.chosen.a)
        value = params.gross * broker.initial_cash / book_size(params, past.panel[row : row + 1])
        cost = trading_costs(broker.trading_terms(row), chosen.a, chosen.b, chosen.hedge, value)
        fits = Fits(chosen.a, chosen.b, chosen.hedge, chosen.deviation, chosen.statistic, cost)
        seen = spreads(past.steps_up_to(row + bars, max(params.windows) + steps), fits, params.windows)
        legs, states = np.column_stack([chosen.a, chosen.b]), seen.states.swapaxes(0, 1).astype(np.float32)
        yield Episodes(np.full(count, row), legs, chosen.hedge, np.full(count, value), states, seen.volatility.T)


def _candidates(selection: Selection, panel: Panel) -> list[dict[str, Any]]:
    """Return a table of the best pairs that were chosen, and if those are few, of the nearest that were rejected."""
    tested, is_rejected = selection.tested, selection.verdicts != PASSED
    is_forced = len(panel.symbols) == 2
    chosen = [np.flatnonzero((tested.a == a) & (tested.b == b))[0] for a, b, *_ in zip(*selection.chosen, strict=True)]
    rejected = [] if is_forced and chosen else np.flatnonzero(is_rejected & np.isfinite(tested.statistic))
    shown = [*chosen, *sorted(rejected, key=tested.statistic.__getitem__)][:_CANDIDATES_SHOWN]
    return [
        {
            "pair": f"{panel.symbols[tested.a[index]]}/{panel.symbols[tested.b[index]]}",
            "correlation": round(tested.correlation.item(index), 3),
            "of returns": round(tested.return_correlation.item(index), 3),
            "p": float(f"{_p_value(tested.statistic.item(index)):.2g}"),
            "verdict": str(selection.verdicts[index]),
        }
        for index in shown
    ]
