"""`demo`: the real daemon rehearses half a year of simulated markets, under the live status screen."""

import io
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date
from pathlib import Path

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from paperdesk.reporting.text import bar_label
from paperdesk.selection import JournalFilter

from ..daemon.queries.status import status_report
from ..daemon.queries.why import why_report
from ..daemon.runtime.monitoring import configure_logs
from ..daemon.settings import Config
from ..daemon.supervision.supervisor import stopped_by_signals
from ..storage.reader import open_reader
from .output import console, print_json
from .views.desk import render_why
from .views.status import render_status

_FIRST, _LAST = date(2024, 1, 2), date(2024, 6, 28)
_BANNER = (
    "SIMULATED MARKETS. The prices are made up, with patterns planted for the agents to find. "
    "No result here says anything about a real market."
)
_CONFIG = """
verdicts.backtest = false
backup.enabled = false

[feeds]
twins = { plugin = "simulated", pattern = "pairs" }
trends = { plugin = "simulated", pattern = "trends", half_life = 20 }
drifts = { plugin = "simulated", pattern = "drifts", half_life = 4, strength = 1 }
stocks = { plugin = "simulated", pattern = "trends", half_life = 40, strength = 0.4 }
headlines = { plugin = "simulated", pattern = "news" }

[accounts]
pairs = { agent = "pairs", feed = "twins", market = "us" }
ggr = { agent = "ggr", feed = "twins", market = "us" }
random = { agent = "random", feed = "twins", market = "us" }
momentum = { agent = "momentum", feed = "trends", market = "cn", params = { top = 2, every = 5 } }
sma-cross = { agent = "sma-cross", feed = "trends", market = "crypto", interval = "4h", params.slow = 120 }

[accounts.istg]
agent = "istg"
feed = "stocks"
market = "cn"
symbols = STOCKS
params = { rounds = 4, accounts = 128, batch = 128 }

[accounts.minute]
agent = "minute"
feed = "drifts"
market = "us"
interval = "15m"
symbols = ["SIMA"]
params = { rounds = 3, accounts = 32, batch = 64, learning_rate = 0.005 }

[accounts.factors]
agent = "factors"
feed = "stocks"
market = "cn"
symbols = STOCKS
train_days = 730
params = { library = false, steps = 5_000, pool = 10, top = 6 }

[accounts.sarl]
agent = "sarl"
feed = "headlines"
market = "us"
params = { folds = 2, classifier_steps = 50, steps = 250, window = 10 }
""".replace("STOCKS", str([f"{600_001 + number}.SH" for number in range(30)]))


def run_demo(seconds: float, as_json: bool) -> None:
    """Show the daemon trading half a year of simulated markets in about `seconds`, or at full speed if that is 0."""
    screen = console(stderr=as_json)
    screen.print(Text(_BANNER, "bold yellow"), "")
    configure_logs(io.StringIO())
    with tempfile.TemporaryDirectory(prefix="paperdesk-demo-") as folder, stopped_by_signals() as stop:
        path = Path(folder) / "config.toml"
        path.write_text(_CONFIG)
        config = Config(path, environment=False)
        with (
            Live(Text("Starting the daemon…"), console=screen, auto_refresh=False) as live,
            ThreadPoolExecutor() as pool,
        ):
            live.refresh()  # before the slow imports
            from ..daemon.accounts.validation import RehearsalPeriod
            from ..daemon.daemon import run_daemon

            speed = (_LAST - _FIRST).total_seconds() / seconds if seconds else None
            daemon = pool.submit(run_daemon, config, stop, RehearsalPeriod(_FIRST, _LAST), speed)
            while wait([daemon], timeout=0.25).not_done:
                report = status_report(config.state_dir)
                if report["accounts"]:
                    live.update(render_status(report), refresh=True)
            daemon.result()
            report = status_report(config.state_dir)
            live.update(render_status(report), refresh=True)
        screen.print(_closing_screen(config))
    if as_json:
        print_json(report | {"simulated": True})


def _closing_screen(config: Config) -> RenderableType:
    with open_reader(config.state_dir) as reader:
        account = reader.account("pairs")
        explained = []
        for fill in reader.trades(account, JournalFilter(), filled_only=True, limit=1):
            decision = reader.step(account, until=fill.bar - 1)
            at = bar_label(decision.bar, "1d") if decision else None
            command = Text(f"$ paperdesk why pairs --at {at}", "dim")
            explained = [command, render_why(why_report(reader, "pairs", at)), Text()]
    next_step = Text("Those markets were simulated. For a desk of your own, run `paperdesk init`.", "bold yellow")
    return Group(Text(), *explained, next_step)
