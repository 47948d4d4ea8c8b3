"""The demo's desk, and the work that its processes do for it. Only they load torch, pandas and numba."""

import gc
import io
import os
import threading
from datetime import date
from pathlib import Path

from ...daemon.settings import Config

_FIRST, _LAST = date(2024, 7, 1), date(2024, 9, 30)
_SEEDS = [0]
# The learning accounts, longest training first, with the pattern that is planted in each one's market.
PATTERNS = {
    "factors": "20 stocks with lasting trends",
    "pairs": "spreads that revert",
    "istg": "20 stocks with lasting trends",
    "sarl": "headlines that hint at the next move",
    "minute": "drifts within the day",
}
_CONFIG = """
verdicts.backtest = false
backup.enabled = false

[feeds]
twins = { plugin = "simulated", pattern = "pairs", half_life = 3 }
trends = { plugin = "simulated", pattern = "trends", half_life = 20 }
drifts = { plugin = "simulated", pattern = "drifts", half_life = 4, strength = 1 }
stocks = { plugin = "simulated", pattern = "trends", half_life = 40, strength = 0.4 }
headlines = { plugin = "simulated", pattern = "news" }

[accounts.pairs]
agent = "pairs"
model = "pairs"
feed = "twins"
market = "us"
params = { selection = "strict", rounds = 3, accounts = 16, batch = 64, learning_rate = 0.005 }

[accounts]
ggr = { agent = "ggr", feed = "twins", market = "us" }
random = { agent = "random", feed = "twins", market = "us" }
momentum = { agent = "momentum", feed = "trends", market = "cn", params = { top = 2, every = 5 } }
sma-cross = { agent = "sma-cross", feed = "trends", market = "crypto", interval = "4h", params.slow = 120 }

[accounts.istg]
agent = "istg"
model = "istg"
feed = "stocks"
market = "cn"
symbols = STOCKS
train_days = 730
params = { rounds = 4, accounts = 128, batch = 128, portfolio = "equal", top = 6 }

[accounts.minute]
agent = "minute"
model = "minute"
feed = "drifts"
market = "us"
interval = "30m"
symbols = ["SIMA"]
params = { rounds = 3, accounts = 32, batch = 64, learning_rate = 0.005 }

[accounts.factors]
agent = "factors"
model = "factors"
feed = "stocks"
market = "cn"
symbols = STOCKS
train_days = 730

[accounts.factors.params]
library = false
language = "paper"
operators = ["Div", "Sub", "Ref", "Mean"]  # each one takes a moment to compile
entry = "close"
neutral = []
steps = 1_500
pool = 5
hidden = [16]
portfolio = "equal"
top = 6

[accounts.sarl]
agent = "sarl"
model = "sarl"
feed = "headlines"
market = "us"
params = { folds = 2, classifier_steps = 50, steps = 100, check_every = 50, window = 10 }
""".replace("STOCKS", str([f"{600_001 + number}.SH" for number in range(20)]))


def write_config(folder: Path) -> Config:
    path = folder / "config.toml"
    path.write_text(_CONFIG)
    return Config(path, environment=False)


def start_process(path: Path) -> Config:
    """Set up a process for the functions below, and return the config that they take."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # starting a GPU takes longer than any of these trainings
    gc.disable()  # importing and compiling create many objects, which it would keep scanning
    return Config(path, environment=False)


def compile_broker(_: Config) -> None:
    """Compile the broker into numba's cache, by taking it through a panel that needs no other compiled code."""
    import numpy as np

    from paperdesk import Panel, Terms
    from paperdesk.broker.broker import Broker
    from paperdesk.market.bars import CLOCK, blank_bars
    from paperdesk.market.securities import Security
    from paperdesk.market.times import DAY

    Broker(Panel("us", DAY, (Security("SIMA"),), np.zeros(1, CLOCK), blank_bars(1, 1)), Terms()).advance()


def train_account(config: Config, name: str) -> None:
    """Train an account's model on the bars before the rehearsal, as the daemon would, and save it where it looks."""
    from ...daemon.accounts.spec import AccountSpec
    from ...daemon.accounts.training import train
    from ...daemon.accounts.validation import RehearsalPeriod
    from ...daemon.data.market_data import MarketData

    gc.freeze()  # `train` collects garbage, and need not scan what earlier work has left
    settings = config.settings.accounts[name]
    start = RehearsalPeriod(_FIRST, _LAST).start(settings.market)
    train(MarketData(config), AccountSpec(settings, config.folder, None), start, _SEEDS, config.folder / name)


def rehearse(config: Config, seconds: float) -> None:
    """Run the daemon through the three months in about `seconds`, or at full speed if that is 0."""
    from ...daemon.accounts.validation import RehearsalPeriod
    from ...daemon.daemon import run_daemon
    from ...daemon.runtime.monitoring import configure_logs

    configure_logs(io.StringIO())
    speed = (_LAST - _FIRST).total_seconds() / seconds if seconds else None
    run_daemon(config, threading.Event(), RehearsalPeriod(_FIRST, _LAST), speed, is_temporary=True)
