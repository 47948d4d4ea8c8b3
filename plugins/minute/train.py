"""Teach the LSTM to trade, and keep the round with the best validation Sharpe ratio."""

from typing import NamedTuple

import numpy as np

from paperdesk import InputError, Panel
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit, greedy_rewards
from paperdesk.learning.holding import measure_trading_cost
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training, constant_policy_warning
from paperdesk.market.indicator_chunks import has_volume
from paperdesk.market.venues import VENUES

from .env import MinuteEnvironment
from .features import Windows, input_names
from .indicators import WARM_UP_BARS
from .network import MinuteNetwork
from .params import MinuteParams

_MIN_BARS, _MAX_BARS = 300, 2**24
_VALIDATION_BARS = 390  # in a part, each of which one account takes
_ALWAYS = 0.98  # of the bars


class _Played(NamedTuple):
    """Seeds × bars, each symbol's in order."""

    returns: np.ndarray
    sides: np.ndarray
    days: np.ndarray  # a number for each symbol's each session


def train_minute(params: MinuteParams, training: Training) -> Model:
    span, validation = training.split(params.validation_share)
    panel, seeds = training.panel, len(training.seeds)
    names = input_names(has_volume(panel))
    windows = Windows(panel, names, params.window)
    learning, checking = (_spans(windows.ready & panel.bars["member"], rows) for rows in (span, validation))
    _require_bars(learning, len(panel), params)
    if not len(checking):
        validation, checking = range(0), learning

    prices = panel[span.start : span.stop].adjusted()
    unit = max(float(np.nanstd(prices[1:] / prices[:-1])), 1e-6)
    cost = measure_trading_cost(panel[: span.stop], training.terms)

    def environment(spans: np.ndarray, accounts: int, episode: int | None = None) -> MinuteEnvironment:
        return MinuteEnvironment(panel, windows, spans, params, training.terms, unit, (seeds, accounts), episode)

    unseen = environment(checking, max((checking[:, 2] - checking[:, 1]).sum() // _VALIDATION_BARS, 1))
    reward_unit = unit if params.reward == "return" else 1 / unseen.broker.initial_cash
    fitted = fit(
        MinuteNetwork(params, len(names), cost / reward_unit, training.seeds),
        environment(learning, params.accounts, params.episode),
        params,
        training,
        (lambda learner: _sharpe(_play(learner, unseen), params.sharpe_of, panel)) if validation else None,
    )

    played, name = _play(fitted.learner, unseen), "validation" if validation else "train"
    symbols = len(set(checking[:, 0]))
    metrics = {
        f"{name} return": np.expm1(np.log1p(played.returns).sum(axis=1) / symbols).tolist(),
        f"{name} Sharpe": _sharpe(played, "days", panel).tolist(),
        f"{name} fills": (unseen.broker.accounts["fills"].reshape(unseen.shape).sum(axis=1) / symbols).tolist(),
    }
    facts = {
        "summary": f"A trade costs about {cost * 1e4:.1f} basis points. Training ended as {fitted.stop_reason}."
        + ("" if has_volume(panel) else " The data has no volume, so the model reads none."),
        "warning": constant_policy_warning([_habit(sides) for sides in played.sides]),
        "cost": cost,
        "reward_unit": reward_unit,
    }
    return training.model(
        params, validation, fitted.tensors, features=names, steps=fitted.steps, metrics=metrics, facts=facts
    )


def _spans(usable: np.ndarray, rows: range) -> np.ndarray:
    """The column, first row and end of each run of usable bars."""
    columns, edges = np.nonzero(np.diff(usable[rows.start : rows.stop].T, prepend=False, append=False))
    runs = np.stack([columns[::2], edges[::2] + rows.start, edges[1::2] + rows.start], axis=1)
    return runs[runs[:, 2] - runs[:, 1] > 2]


def _require_bars(spans: np.ndarray, rows: int, params: MinuteParams) -> None:
    if (bars := max((end - first for _, first, end in spans), default=0)) < _MIN_BARS:
        raise TooLittleData(
            f"minute has {bars} bars to learn from and needs {_MIN_BARS}, after {WARM_UP_BARS + params.window} for "
            "its indicators and before those that it validates on. Give a longer span."
        )
    if rows > _MAX_BARS:
        raise InputError(f"minute takes at most {_MAX_BARS:,} bars of a symbol, not {rows:,}. Give a shorter span.")


def _play(learner: DQN, environment: MinuteEnvironment) -> _Played:
    days, steps = environment.broker.panel.clock["day"], []
    before = np.full(len(environment.equity), environment.broker.initial_cash)
    for _ in greedy_rewards(learner, environment):
        session = days[environment.row] + environment.column.astype(int) * 2**20
        steps.append((environment.equity / before - 1, environment.aims.copy(), session))
        before = environment.equity.copy()
    return _Played(*(np.stack(part, axis=1).reshape(environment.shape[0], -1) for part in zip(*steps, strict=True)))


def _sharpe(played: _Played, of: str, panel: Panel) -> np.ndarray:
    """Annualised. A few days give a poor deviation, and their bars a good one."""
    returns, firsts = played.returns, np.flatnonzero(np.diff(played.days[0], prepend=-1))
    if of == "days" and len(firsts) > 1:
        returns = np.expm1(np.add.reduceat(np.log1p(returns), firsts, axis=1))
    a_year = VENUES[panel.market].days_a_year * returns.shape[1] / len(firsts)
    # The deviation has ddof 0, unlike that of `sharpe_of`.
    return returns.mean(axis=1) / np.maximum(returns.std(axis=1), 1e-12) * a_year**0.5


def _habit(sides: np.ndarray) -> str:
    if np.mean(sides == 0) > _ALWAYS:
        return "stays flat"
    taken = sides[sides != 0]
    one_sided = np.mean(sides == 0) < 0.1 and abs(taken.mean()) > 2 * _ALWAYS - 1  # the bell makes it flat at times
    return f"is always {'long' if taken.mean() > 0 else 'short'}" if one_sided else ""
