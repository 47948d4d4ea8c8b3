"""Training for the minute agent, which keeps the weights of the round with the best validation Sharpe ratio."""

from functools import partial
from typing import NamedTuple

import numpy as np

from paperdesk import InputError, Panel
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit, greedy_rewards
from paperdesk.learning.model import Model
from paperdesk.learning.networks import measure_trading_cost
from paperdesk.learning.training import TooLittleData, Training, constant_policy_warning
from paperdesk.market.indicator_chunks import has_volume
from paperdesk.market.venues import VENUES

from .env import MinuteEnv, TrainingData
from .features import WARM_UP_BARS, Windows, input_names
from .network import MinuteNetwork
from .params import MinuteParams

_MIN_BARS, _MAX_BARS = 300, 2**24
_VALIDATION_BARS = 390  # that each validation account plays
_ALWAYS = 0.98  # the share of bars on one side beyond which a policy counts as constant


class _Rollout(NamedTuple):
    """The results of greedy play, as arrays of seeds × bars with each symbol's bars in order."""

    returns: np.ndarray
    sides: np.ndarray
    days: np.ndarray  # a number that identifies the symbol and the session


def train_minute(params: MinuteParams, training: Training) -> Model:
    span, validation = training.split(params.validation_share)
    panel = training.panel
    names = input_names(has_volume(panel))
    windows = Windows(panel, names, params.window)
    train_spans, eval_spans = (_runs(windows.ready & panel.bars["member"], rows) for rows in (span, validation))
    bars = max((end - first for _, first, end in train_spans), default=0)
    if bars < _MIN_BARS:
        raise TooLittleData(
            f"minute has {bars} bars to learn from and needs {_MIN_BARS}, after {WARM_UP_BARS + params.window} for "
            "its indicators and before those that it validates on. Give a longer span."
        )
    if (rows := len(panel)) > _MAX_BARS:
        raise InputError(f"minute takes at most {_MAX_BARS:,} bars of a symbol, not {rows:,}. Give a shorter span.")
    if not len(eval_spans):
        validation, eval_spans = range(0), train_spans

    prices = panel[span.start : span.stop].adjusted()
    unit = max(float(np.nanstd(prices[1:] / prices[:-1])), 1e-6)
    cost = measure_trading_cost(panel[: span.stop], training.terms)

    make_env = partial(MinuteEnv, TrainingData(panel, training.terms, windows, unit), params, seeds=len(training.seeds))
    train_env = make_env(train_spans, accounts=params.accounts, episode=params.episode or 0)
    eval_env = make_env(eval_spans, accounts=max((eval_spans[:, 2] - eval_spans[:, 1]).sum() // _VALIDATION_BARS, 1))
    reward_unit = unit if params.reward == "return" else 1 / eval_env.broker.initial_cash
    network = MinuteNetwork(params, len(names), cost / reward_unit, training.seeds)
    validate = (lambda learner: _sharpe(_play(learner, eval_env), params.sharpe_of, panel)) if validation else None
    fitted = fit(network, train_env, params, training, validate)

    played = _play(fitted.learner, eval_env)
    name = "validation" if validation else "train"
    symbols = len(set(eval_spans[:, 0]))
    metrics = {
        f"{name} return": np.expm1(np.log1p(played.returns).sum(axis=1) / symbols).tolist(),
        f"{name} Sharpe": _sharpe(played, "days", panel).tolist(),
        f"{name} fills": (eval_env.broker.accounts["fills"].reshape(eval_env.shape).sum(axis=1) / symbols).tolist(),
    }
    facts = {
        "summary": f"A trade costs about {cost * 1e4:.1f} basis points. Training ended as {fitted.stop_reason}."
        + ("" if has_volume(panel) else " The data has no volume, so the model reads none."),
        "warning": constant_policy_warning([_constant_behaviour(sides) for sides in played.sides]),
        "cost": cost,
        "reward_unit": reward_unit,
    }
    return training.model(
        params, validation, fitted.tensors, features=names, steps=fitted.steps, metrics=metrics, facts=facts
    )


def _runs(usable: np.ndarray, rows: range) -> np.ndarray:
    """Return a row of (column, first row, end row) for each run of 3 or more `usable` bars within `rows`."""
    columns, edges = np.nonzero(np.diff(usable[rows.start : rows.stop].T, prepend=False, append=False))
    runs = np.stack([columns[::2], edges[::2] + rows.start, edges[1::2] + rows.start], axis=1)
    return runs[runs[:, 2] - runs[:, 1] > 2]


def _play(learner: DQN, env: MinuteEnv) -> _Rollout:
    steps = []
    before = np.full(len(env.equity), env.broker.initial_cash)
    for _ in greedy_rewards(learner, env):
        session = env.broker.panel.clock["day"][env.row] + env.column.astype(int) * 2**20
        steps.append(_Rollout(env.equity / before - 1, env.last_targets.copy(), session))
        before = env.equity.copy()
    return _Rollout(*(np.stack(part, axis=1).reshape(env.shape[0], -1) for part in zip(*steps, strict=True)))


def _sharpe(played: _Rollout, of: str, panel: Panel) -> np.ndarray:
    """Return each seed's annualised Sharpe ratio, of daily returns if `of` is "days", or else of each bar's."""
    returns = played.returns
    firsts = np.flatnonzero(np.diff(played.days[0], prepend=-1))  # each session's first bar
    if of == "days" and len(firsts) > 1:
        returns = np.expm1(np.add.reduceat(np.log1p(returns), firsts, axis=1))
    periods_a_year = VENUES[panel.market].days_a_year * returns.shape[1] / len(firsts)
    # The deviation has ddof 0, unlike that of `sharpe_of`.
    return returns.mean(axis=1) / np.maximum(returns.std(axis=1), 1e-12) * periods_a_year**0.5


def _constant_behaviour(sides: np.ndarray) -> str:
    if np.mean(sides == 0) > _ALWAYS:
        return "stays flat"
    taken = sides[sides != 0]
    one_sided = np.mean(sides == 0) < 0.1 and abs(taken.mean()) > 2 * _ALWAYS - 1  # allows for being flat at closes
    return f"is always {'long' if taken.mean() > 0 else 'short'}" if one_sided else ""
