"""The demo's screens: the progress of its trainings, the live status of its desk, and a decision explained."""

import tempfile
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from paperdesk.processes import WorkerProcess
from paperdesk.reporting.text import bar_label
from paperdesk.selection import JournalFilter

from ...daemon.settings import Config
from ...daemon.supervision.supervisor import stopped_by_signals
from ..output import console, print_json
from . import desk

_BANNER = (
    "SIMULATED MARKETS. The prices are made up, with patterns planted for the agents to find. "
    "No result here says anything about a real market."
)
_PROCESSES = 2
_SECONDS_PER_FRAME = 0.2


@dataclass
class _Job:
    """One row of the first screen: work for a process, and the times at which it began and ended."""

    title: str
    remark: str
    task: Callable[[Config], None]
    began: float | None = None
    ended: float | None = None


def run_demo(seconds: float, as_json: bool) -> None:
    """Train the agents, and show the daemon trading three months in about `seconds`, or at full speed if that is 0."""
    screen = console(stderr=as_json)
    screen.print(Text(_BANNER, "bold yellow"), "")
    with ExitStack() as stack:
        stop = stack.enter_context(stopped_by_signals())
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="paperdesk-demo-"))
        config = desk.write_config(Path(folder))
        processes = [WorkerProcess(partial(desk.start_process, config.path)) for _ in range(_PROCESSES)]
        for process in processes:
            stack.callback(process.kill)
        _show_trainings(processes, screen, stop)
        report = _show_rehearsal(processes[0].submit(desk.rehearse, seconds), config, screen, stop)
        screen.print(_closing_screen(config))
    if as_json:
        print_json(report | {"simulated": True})


def _show_trainings(processes: list[WorkerProcess], screen: Console, stop: threading.Event) -> None:
    """Give each job to the next free process, and show their progress until all have ended."""
    jobs = [
        _Job(f"Train {name}", f"on {pattern}", partial(desk.train_account, name=name))
        for name, pattern in desk.PATTERNS.items()
    ]
    # The first training needs no broker, and all the others do.
    jobs.insert(1, _Job("Compile the broker", "which later runs reuse", desk.compile_broker))
    waiting, free = list(jobs), list(processes)
    running: dict[Future[None], tuple[_Job, WorkerProcess]] = {}
    spinner = Spinner("dots", style="cyan")
    with Live(console=screen, auto_refresh=False) as live:
        while waiting or running:
            while waiting and free:
                job, process = waiting.pop(0), free.pop(0)
                job.began = time.monotonic()
                running[process.submit(job.task)] = job, process
            live.update(_render_jobs(jobs, spinner), refresh=True)
            for future in _wait_a_frame(running, stop):
                job, process = running.pop(future)
                job.ended = time.monotonic()
                free.append(process)
        live.update(_render_jobs(jobs, spinner))
    screen.print()


def _render_jobs(jobs: list[_Job], spinner: Spinner) -> RenderableType:
    table = Table.grid(padding=(0, 1))
    for job in jobs:
        if job.began is None:
            table.add_row("", job.title, job.remark, style="dim")
        else:
            seconds = (job.ended or time.monotonic()) - job.began
            table.add_row(Text("✓", "green") if job.ended else spinner, job.title, job.remark, f"{seconds:5.1f} s")
    return table


def _show_rehearsal(rehearsal: Future[None], config: Config, screen: Console, stop: threading.Event) -> dict[str, Any]:
    """Show the desk's status until the rehearsal has ended, and return the last one."""
    # The ledger's libraries are slow to import, and the trainings need not wait for that.
    from ...daemon.queries.status import status_report
    from ..views.status import render_status

    with Live(Text("Starting the daemon…"), console=screen, auto_refresh=False) as live:
        live.refresh()
        while not _wait_a_frame([rehearsal], stop):
            if (report := status_report(config.state_dir))["accounts"]:
                live.update(render_status(report), refresh=True)
        report = status_report(config.state_dir)
        live.update(render_status(report))
    return report


def _wait_a_frame(futures: Collection[Future[None]], stop: threading.Event) -> set[Future[None]]:
    """Return the futures that end before the next frame. Raise any one's error, or KeyboardInterrupt after a stop."""
    ended = wait(futures, _SECONDS_PER_FRAME, FIRST_COMPLETED).done
    if stop.is_set():
        raise KeyboardInterrupt
    for future in ended:
        future.result()
    return ended


def _closing_screen(config: Config) -> RenderableType:
    from ...daemon.queries.why import why_report
    from ...storage.reader import open_reader
    from ..views.desk import render_why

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
