"""What each policy of retraining earns after costs, on markets whose edge is steady, drifts, flips or is absent.

A learner picks the best of four rules. Each rule goes through the broker once for a market, and a policy earns the
returns of the rule that its champion holds. `--choose` runs other seeds at several levels of the veto, and `--desk`
rehearses a few markets in the daemon.
"""

import sys
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from paperdesk import AccountView, Agent, Decision, MarketView, Weights
from paperdesk.broker.terms import Terms
from paperdesk.evaluation import veto
from paperdesk.evaluation.promotion import PASSED, Evidence, ReturnSeries
from paperdesk.evaluation.retrain_policy import RetrainPolicy
from paperdesk.evaluation.retraining import Round
from paperdesk.files.dataset import Dataset
from paperdesk.learning.model import Manifest, Model
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, day_number

from .harness import finish, paperdesk, report

START, SYMBOLS = date(2016, 1, 4), ["A", "B", "C", "D"]
RULES = list(product((1, 2), (1, -1)))  # the lag of the move to bet on, and whether it is repeated or reversed
KINDS = "steady", "steady, first model right", "drifts", "flips", "absent"
MARKETS, SEEDS_TO_CHOOSE = 40, range(1_000, 1_012)


@dataclass(frozen=True)
class Bars:
    """The length of a market's bars, the size of its edge, and the calendar days of training and trading."""

    interval: int
    volatility: float
    autocorrelation: float
    train_days: int
    every_days: int
    trade_days: int


BARS = {"daily": Bars(DAY, 0.012, 0.06, 730, 90, 6 * 365), "hourly": Bars(HOUR, 0.0045, 0.08, 120, 30, 365)}


class Rule(Agent):
    """Goes long or short of each symbol by the sign of its move `lag` bars ago."""

    def __init__(self, lag: int, sign: int) -> None:
        super().__init__()
        self._lag, self._sign = lag, sign

    @property
    def history(self) -> int:
        return 3

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        sides = self._sign * np.sign(market.close[-self._lag] - market.close[-self._lag - 1])
        return Weights(dict(zip(market.symbols, 0.9 * sides / len(sides), strict=True)))


class World:
    """One market, in which each move echoes the two before it, and the returns of each rule in it."""

    def __init__(self, bars: Bars, kind: str, seed: int) -> None:
        self.bars, self.kind, self.last = bars, kind, START + timedelta(bars.trade_days)
        labels = calendar_of("us").labels(day_number(START) - bars.train_days, day_number(self.last), bars.interval)
        self._days = labels // DAY
        generator = np.random.default_rng([seed, KINDS.index(kind), bars.interval])
        elapsed = (self._days - day_number(START)) / bars.trade_days
        flipped = np.pi * (elapsed > generator.uniform(0.1, 0.5))
        angles = {"drifts": np.pi * elapsed, "flips": flipped}.get(kind, 0 * elapsed)
        echoes = bars.autocorrelation * (kind != "absent") * np.column_stack([np.cos(angles), np.sin(angles)])
        shocks = generator.normal(0, bars.volatility, (len(labels) + 2, len(SYMBOLS)))
        self._moves = shocks[2:] + echoes[:, :1] * shocks[1:-1] + echoes[:, 1:] * shocks[:-2]
        closes = 100 * (1 + self._moves).cumprod(axis=0)
        opens = np.vstack([np.full(len(SYMBOLS), 100.0), closes[:-1]])
        prices = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes), "close": closes}
        table = pd.DataFrame({name: values.T.ravel().round(4) for name, values in prices.items()})
        table["symbol"] = pd.Categorical(np.repeat(SYMBOLS, len(labels)))
        table["time"], table["volume"] = np.tile(labels, len(SYMBOLS)).astype("datetime64[s]"), 1e8
        securities = pd.DataFrame({"symbol": SYMBOLS, "half_spread_bps": 1.0})
        panel = build_panel(Dataset(table, securities=securities), "us")
        first = START - timedelta(bars.every_days)
        self._returns = [ReturnSeries.of(Rule(*rule), panel, Terms(), first) for rule in RULES]

    def train(self, last: date) -> Model:
        first = last - timedelta(self.bars.train_days - 1)
        moves = self._moves[(self._days >= day_number(first)) & (self._days <= day_number(last))]
        rule = np.argmax([sign * (moves[lag:] * moves[:-lag]).mean() for lag, sign in RULES])
        is_given = self.kind == "steady, first model right" and last < START
        dates: dict[str, Any] = {"first": first, "last": last}
        return Model(Manifest.model_construct(params={}, **dates), {"rule": np.array(0 if is_given else rule)})

    def replay(self, model: Model, first: date, last: date) -> ReturnSeries:
        series = self._returns[int(model.tensors["rule"])]
        return series.during(series.returns.loc[str(first) : str(last)].index)

    def gain(self, policy: str) -> float:
        """Return the sum of a year's returns after costs, under a policy or with "always" or "never" replacing."""
        champions = list(self._champions(policy))
        ends = [*(since - timedelta(1) for since, _ in champions[1:]), self.last]
        held = (self.replay(model, since, end) for (since, model), end in zip(champions, ends, strict=True))
        return sum(series.returns.sum() for series in held) * 365 / self.bars.trade_days

    def _champions(self, name: str) -> Iterator[tuple[date, Model]]:
        champion, selected_until, evidence = self.train(START - timedelta(1)), None, None
        yield START, champion
        policy = RetrainPolicy(policy="gate" if name == "gate" else "rolling")
        for days in range(self.bars.every_days, self.bars.trade_days * (name != "never"), self.bars.every_days):
            last = START + timedelta(days)
            this_round = Round(policy, "us", self.bars.interval, last, champion.manifest.last, selected_until, evidence)
            challenger = self.train(this_round.last_training_date)
            decision = None if name == "always" else this_round.judge(challenger, champion, self.replay)
            if decision is None or decision.outcome == PASSED:
                champion, selected_until, evidence = challenger, last, None
                yield last + timedelta(1), champion
            else:
                evidence = Evidence.in_figures(decision.figures) or evidence


def choose() -> None:
    """Print the yearly gain of rolling retraining at several levels of its veto."""
    for (name, bars), kind in product(BARS.items(), KINDS):
        rows = []
        for seed in SEEDS_TO_CHOOSE:
            world = World(bars, kind, seed)
            rows.append({policy: world.gain(policy) for policy in ("never", "always", "gate")})
            for level in (0.01, 0.05, 0.2):
                veto.VETO_LEVEL = level
                rows[-1][f"rolling at {level}"] = world.gain("rolling")
        print(f"{name}, {kind}: {describe(pd.DataFrame(rows))}", flush=True)


def describe(gains: pd.DataFrame) -> str:
    return ", ".join(f"{policy} {gain:+.1%}" for policy, gain in gains.mean().items())


def measure() -> None:
    default = RetrainPolicy().policy
    for (name, bars), kind in product(BARS.items(), KINDS):
        worlds = (World(bars, kind, seed) for seed in range(MARKETS))
        policies = "never", "always", "rolling", "gate"
        gains = pd.DataFrame([{policy: world.gain(policy) for policy in policies} for world in worlds])
        better = max(("never", "always"), key=lambda policy: gains[policy].mean())
        gap, best = gains[default] - gains[better], float(gains[better].mean())
        detail = f"{MARKETS} markets, a year: {describe(gains)}; against {better}, {gap.mean():+.2%} ± {gap.sem():.2%}"
        if kind == "absent":  # there is no gain to have a share of, and which policy is the better is luck
            report(f"The default's shortfall, {name}, {kind}", detail, -gap.mean() / gap.sem(), 2, True, " s.e.")
        else:
            share = 100 * (1 + gap.mean() / best)
            report(f"The default's share of the better gain, {name}, {kind}", detail, share, 90, unit="%")


def rehearse() -> None:
    """Print the total returns of a desk's accounts, which retrain by each policy on each kind of simulated market."""
    markets = {"steady": "strength = 0.2", "flips": "strength = 0.2, flips_on = 2020-06-01", "absent": "strength = 0"}
    policies = {"never": "", "rolling": "every_days = 120", "gate": 'every_days = 120, policy = "gate"'}
    agent = f'agent = "{Path("tests/daemon/echo.py").absolute()}:Echo", market = "us", train_days = 365'
    lines = [f'feeds.{kind} = {{ plugin = "simulated", pattern = "echoes", {keys} }}' for kind, keys in markets.items()]
    for kind, policy in product(markets, policies):
        lines.append(f'accounts.{kind}-{policy} = {{ {agent}, feed = "{kind}", retrain = {{ {policies[policy]} }} }}')
    with TemporaryDirectory() as folder, chdir(folder):
        Path("config.toml").write_text("\n".join(lines))
        accounts = paperdesk("run --from 2020-01-02 --to 2022-12-30")["accounts"]
    for kind in markets:
        print(kind, *(f"{policy} {accounts[f'{kind}-{policy}']['total_return']:+.1%}" for policy in policies))


if __name__ == "__main__":
    {"--choose": choose, "--desk": rehearse}.get(sys.argv[-1], measure)()
    finish()
