"""The peak memory of the daemon's trainings on the whole A-share market, and the time of each agent's daily step.

The trainings have their default shapes and spans. They take fewer steps, with which their memory does not grow.
"""

import sys
import tempfile
import time
from datetime import date
from pathlib import Path

from paperdesk.daemon.accounts.spec import AccountSpec
from paperdesk.daemon.accounts.training import past_bars, train_first_model
from paperdesk.daemon.data.market_data import MarketData
from paperdesk.daemon.retraining.challenger import ChallengerEvaluator
from paperdesk.daemon.settings import Config

from paperdesk.agent import DataNeeds
from paperdesk.learning.model import Model
from paperdesk.market.times import midnight
from paperdesk.step import Trader, bars_kept

from .harness import finish, report, usage

# The data's last months have the most stocks. The steps span the end of a chunk of indicators, and a rebalancing.
FIRST_STEP, TRAINED_UNTIL, RETRAINED_UNTIL = (midnight(date(2020, *day), "cn") for day in ((6, 15), (4, 30), (7, 3)))
SHORTENED = {"istg": "rounds = 3", "factors": "steps = 3000"}


def account(folder: Path, agent: str, trained: bool) -> tuple[Config, AccountSpec]:
    config = Config(folder / "config.toml")
    model = Model.load(folder / agent) if trained else None
    return config, AccountSpec(config.settings.accounts[agent], folder, model)


def first_training(folder: Path, agent: str) -> None:
    train_first_model(*account(folder, agent, trained=False), TRAINED_UNTIL, folder / agent)


def retraining(folder: Path, agent: str) -> None:
    evaluator = ChallengerEvaluator(*account(folder, agent, trained=True), None, RETRAINED_UNTIL)
    assert evaluator.retrain(folder / "challenger").trained


def step_seconds(folder: Path, name: str) -> list[float]:
    """The CPU time of features, decision and broker on each day but the first, from a trailing window."""
    config, spec = account(folder, name, trained=True)
    agent = spec.make_agent()
    want = spec.want(DataNeeds.to_trade(agent))
    panel, first = past_bars(MarketData(config), spec, want, FIRST_STEP, RETRAINED_UNTIL, agent.history)
    agent.prepare(panel.market, panel.interval, panel.symbols)
    trader, kept = Trader(agent, panel, spec.settings), bars_kept(agent)
    seconds = []
    for row in range(first, len(panel)):
        began = time.process_time()
        trader.move_to(panel[row - kept : row + 1], kept)
        trader.compute_features()
        trader.step()
        trader.sync_broker()
        seconds.append(time.process_time() - began)
    return sorted(seconds[1:])


def main(folder: Path) -> None:
    from .month import DATA  # here, so that its imports do not count in a training's memory

    if not DATA.exists():
        sys.exit(f"{DATA} is missing. Name the folder of the dataset cn-all in the variable CN_ALL.")
    accounts = "".join(
        f'accounts.{agent} = {{ agent = "{agent}", feed = "all", market = "cn", params = {{ {params} }} }}\n'
        for agent, params in SHORTENED.items()
    )
    (folder / "config.toml").write_text(f'feeds.all = {{ plugin = "files", path = "{DATA}" }}\n{accounts}')
    for agent in SHORTENED:
        for work in ("first_training", "retraining"):
            seconds, peak = usage([sys.executable, "-m", __spec__.name, work, str(folder), agent])
            title = f"Memory for a {work.replace('_', ' ')} of {agent}"
            report(title, f"{seconds:.0f} s of CPU", peak * 2**20 / 1e9, 2.5, at_most=True, unit=" GB")
        steps = step_seconds(folder, agent)
        detail = f"the median of {len(steps)} days is {steps[len(steps) // 2]:.2f} s"
        report(f"CPU time of the slowest step of {agent}", detail, steps[-1], 1, at_most=True, unit=" s")


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
    finish()
