"""The ledger's size for 500 symbols of minutes, and the cost of recording and reading a whole market's bars."""

import tempfile
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
from paperdesk.storage.database import DATABASE
from paperdesk.storage.inputs import record_inputs, recorded_window
from paperdesk.storage.ledger import Ledger

from paperdesk.market.bars import blank_bars, clock_of, derive_fields
from paperdesk.market.panel import Panel, Security

from .harness import finish, paperdesk, report

SYMBOLS, MINUTES, MAX_MEGABYTES = 500, 390, 15


def busy_market(symbols: int, rows: int) -> Panel:
    """Prices in cents, with an amount, and with cost estimates that change on every bar, which is the worst case."""
    generator, shape = np.random.default_rng(0), (rows, symbols)
    bars = blank_bars(*shape)
    closes = generator.lognormal(4.5, 1, symbols) * np.exp(generator.normal(0, 0.001, shape).cumsum(axis=0))
    opens = closes * (1 + generator.normal(0, 0.001, shape))
    bars["open"], bars["close"] = opens.round(2), closes.round(2)
    bars["high"] = (np.maximum(opens, closes) * (1 + generator.exponential(0.0005, shape))).round(2)
    bars["low"] = (np.minimum(opens, closes) * (1 - generator.exponential(0.0005, shape))).round(2)
    bars["volume"] = generator.lognormal(9, 1.5, shape).round()
    bars["amount"] = (bars["volume"] * closes).round(2)
    for name in ("half_spread", "volatility", "daily_value"):
        bars[name] = generator.lognormal(0, 1, shape)
    clock = clock_of(1709562600 + 60 * np.arange(rows), "us", 60)
    derive_fields(bars, clock, 0)
    return Panel("us", 60, tuple(Security(f"S{number}") for number in range(symbols)), clock, bars)


def record(folder: Path, panels: list[Panel]) -> Ledger:
    """Each panel is an account's, and they take turns as on a live desk."""
    folder.mkdir()
    ledger = Ledger(folder)
    ledger.execute("PRAGMA foreign_keys = OFF")
    with ledger.transaction():
        for row in range(len(panels[0])):
            for account_id, panel in enumerate(panels):
                record_inputs(ledger, account_id, panel, row, 0)
    return ledger


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.glob(f"{DATABASE}*")) / 1e6


def bars_alone(scratch: Path) -> None:
    market, generator = busy_market(SYMBOLS, MINUTES), np.random.default_rng(1)
    subsets = [market.only(generator.permutation(market.symbols)[:250].tolist()) for _ in range(20)]
    for panel in subsets:
        panel.bars["factor"], panel.bars["member"] = generator.uniform(1, 2, 250), generator.random(250) < 0.9
    desks = {"1 account": [market], "20 accounts": [market] * 20, "20 with their own halves and factors": subsets}
    for name, panels in desks.items():
        record(scratch / name, panels).close()
        report(
            f"A day's bars, {name}",
            "estimates change each minute",
            megabytes(scratch / name),
            MAX_MEGABYTES,
            True,
            " MB",
        )


def whole_market(scratch: Path) -> None:
    market = busy_market(4_000, 400)
    began = time.process_time()
    with closing(record(scratch / "whole", [market])) as ledger:
        milliseconds = (time.process_time() - began) / len(market) * 1e3
        report("Recording a row of 4,000 symbols", "CPU time", milliseconds, 20, True, " ms")
        recorded_window(ledger, 0, market[:0], 2)
        tracemalloc.start()
        began = time.process_time()
        window = recorded_window(ledger, 0, market[:0], len(market))
        seconds, (_, peak) = time.process_time() - began, tracemalloc.get_traced_memory()
        tracemalloc.stop()
    report("Reading 400 such rows, memory over the panel's", f"{seconds:.1f} s", peak / window.bars.nbytes, 1.2, True)


def simulated_day(scratch: Path, accounts: int, agent: str = "hold") -> float:
    """The megabytes that a rehearsal's second day adds, steps and journal included."""
    (folder := scratch / f"{agent}-{accounts}").mkdir()
    symbols = [f"S{number}" for number in range(SYMBOLS)]
    keys = f'agent = "{agent}", feed = "made_up", market = "us", interval = "1m", cash = 1e7, symbols = {symbols}'
    tables = "".join(f"accounts.a{number} = {{ {keys} }}\n" for number in range(accounts))
    (folder / "config.toml").write_text(f'feeds.made_up.plugin = "simulated"\n{tables}')
    sizes = []
    for last in ("2024-03-04", "2024-03-05"):
        paperdesk(f"run --config {folder}/config.toml --from 2024-03-04 --to {last}")
        sizes.append(megabytes(folder / "state"))
    return sizes[1] - sizes[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        bars_alone(Path(name))
        whole_market(Path(name))
        for count in (1, 2, 20):
            growth = simulated_day(Path(name), count)
            report(
                f"A simulated day's whole ledger, {count} accounts", "agent hold", growth, MAX_MEGABYTES, True, " MB"
            )
    finish()
