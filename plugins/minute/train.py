"""Training for the minute agent, and the test of its edge on the validation span."""

from functools import partial
from typing import NamedTuple

import numpy as np

from paperdesk import InputError, Panel
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit, greedy_rewards
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training, constant_policy_warning
from paperdesk.market.indicator_chunks import has_volume
from paperdesk.market.venues import VENUES, currency_of

from .costs import TradingCost
from .env import MinuteEnv, TrainingData, must_be_flat
from .features import WARM_UP_BARS, Windows, input_names
from .network import MinuteNetwork
from .params import MinuteParams

_MIN_BARS, _MAX_BARS = 300, 2**24
_VALIDATION_BARS = 390  # that each validation account plays
_REAL_DRIFT_T = 3  # the t-statistic beyond which a symbol's mean return counts as more than chance
_ALWAYS = 0.98  # the share of bars on one side beyond which a policy counts as constant


class _Rollout(NamedTuple):
    """The results of greedy play, as arrays of seeds × bars with each symbol's bars in order."""

    returns: np.ndarray
    sides: np.ndarray
    days: np.ndarray  # a number that identifies the symbol and the session
    rows: np.ndarray


def train_minute(params: MinuteParams, training: Training) -> Model:
    span, validation = training.split(params.validation_share)
    panel = training.panel
    names = input_names(has_volume(panel), params.drifts)
    windows = Windows(panel, names, params.window, params.indicator_scale)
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
    cash = training.terms.opening_cash(currency_of(panel.market, panel.symbols))
    reward_unit = unit if params.reward == "return" else 1 / cash
    cost = TradingCost.measured(panel[: span.stop], training.terms, reward_unit)

    chance = _chance_returns(panel[span.start : span.stop], params.bell) * params.demean
    data = TrainingData(panel, training.terms, windows, unit, cost.extra(panel), chance)
    make_env = partial(MinuteEnv, data, params, seeds=len(training.seeds))
    train_env = make_env(train_spans, accounts=params.accounts, episode=params.episode or 0)
    eval_env = make_env(eval_spans, accounts=max((eval_spans[:, 2] - eval_spans[:, 1]).sum() // _VALIDATION_BARS, 1))
    network = MinuteNetwork(params, len(names), cost.usual, training.seeds)

    def validate(learner: DQN) -> np.ndarray:
        return _sharpe(_play(learner, eval_env), params.sharpe_of, panel)

    fitted = fit(network, train_env, params, training, validate if validation and params.keep == "best" else None)

    played = _play(fitted.learner, eval_env)
    name = "validation" if validation else "train"
    symbols = len(set(eval_spans[:, 0]))
    metrics = {
        f"{name} return": np.expm1(np.log1p(played.returns).sum(axis=1) / symbols).tolist(),
        f"{name} Sharpe": _sharpe(played, "days", panel).tolist(),
        f"{name} fills": (eval_env.broker.accounts["fills"].reshape(eval_env.shape).sum(axis=1) / symbols).tolist(),
    }
    t_statistic = _t_statistic(played) if validation else None
    constant = constant_policy_warning([_constant_behaviour(sides) for sides in played.sides])
    facts = cost.model_dump() | {
        "summary": f"A trade costs about {cost.cost * 1e4:.1f} basis points. Training ended as {fitted.stop_reason}."
        + ("" if has_volume(panel) else " The data has no volume, so the model reads none."),
        "warning": f"{constant} {_no_edge_warning(t_statistic, params)}".strip(),
        "validation_t": t_statistic,
    }
    return training.model(
        params, validation, fitted.tensors, features=names, steps=fitted.steps, metrics=metrics, facts=facts
    )


def _chance_returns(panel: Panel, bell: int | None) -> np.ndarray:
    """Return each symbol's mean return over the bars in which it may be held, or zero where that is beyond chance.

    A position's value adds up the rewards of many bars. So even a tiny mean tilts the policy far to one side.
    """
    prices = panel.adjusted()
    returns = (prices[1:] / prices[:-1] - 1)[~must_be_flat(panel, bell)[:-1]]
    sums, squares = np.nansum(returns, axis=0), np.nansum(returns**2, axis=0)
    is_chance = sums**2 < _REAL_DRIFT_T**2 * squares
    return np.where(is_chance, sums / np.isfinite(returns).sum(axis=0).clip(1), 0)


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
        steps.append(_Rollout(env.equity / before - 1, env.last_targets.copy(), session, env.row.copy()))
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


def _t_statistic(played: _Rollout) -> float:
    """Return the t-statistic of the bars' returns, as a mean over the seeds."""
    # Symbols move together, so a bar's returns count as one observation.
    _, bars = np.unique(played.rows[0], return_inverse=True)
    returns = np.array([np.bincount(bars, of_seed) for of_seed in played.returns])
    errors = np.maximum(returns.std(axis=1), 1e-12) / returns.shape[1] ** 0.5
    return float(np.mean(returns.mean(axis=1) / errors))


def _no_edge_warning(t_statistic: float | None, params: MinuteParams) -> str:
    if params.accepts(t_statistic):
        return ""
    return (
        f"Warning: its returns in validation have a t-statistic of only {t_statistic:.1f}, so it stays flat "
        "unless min_t is set lower, or to none."
    )


def _constant_behaviour(sides: np.ndarray) -> str:
    if np.mean(sides == 0) > _ALWAYS:
        return "stays flat"
    taken = sides[sides != 0]
    one_sided = np.mean(sides == 0) < 0.1 and abs(taken.mean()) > 2 * _ALWAYS - 1  # allows for being flat at closes
    return f"is always {'long' if taken.mean() > 0 else 'short'}" if one_sided else ""
