"""How training uses a GPU: its copies and waits in a round, the host's share of a round, and the time itself.

The first two need no GPU. The counts come from torch's meta device, which stands in for one.
"""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from paperdesk.learning.model import Model
from paperdesk.learning.training import DEFAULT_SEEDS, Training
from paperdesk.loading import resolve_trainable
from tests.learning.emulation import counts_by_round, replacing
from tests.markets import panel_of, reverting_pair
from tests.planted import planted

from .harness import best_times, finish, report

PANELS = {
    "istg": planted("regimes", 0, 1_000, 100, 25, 0.3),
    "minute": planted("regimes", 0, 40, 1, 30, 0.3, intraday=True),
    "pairs": panel_of(reverting_pair(0, 2_000)[0]),
}
# The milliseconds that an update of ISTG's `paper` network may take on an H100, by the number of seeds.
PAPER_GOALS = {1: 0.59, 5: 1.07}


def job(agent: str, device: str, seeds: int = DEFAULT_SEEDS, **settings: Any) -> tuple[Callable[..., Model], Training]:
    """The agent's `train`, given its parameters, and its argument."""
    name, agent_class, params = resolve_trainable(agent, settings)
    return partial(agent_class.train, params), Training(name, PANELS[agent], 0, seeds=range(seeds), device=device)


def last_round(train: Callable[..., Model], training: Training, clock: Callable[[], Any]) -> Any:
    """How far the clock moves in a training's last round, with its validation."""
    readings = []
    train(replace(training, progress=lambda *_: readings.append(clock())))
    return readings[-1] - readings[-2]


def report_counts(agent: str) -> None:
    counts = counts_by_round(*job(agent, "cpu", rounds=2))[-1]
    detail = ", ".join(f"{counts[name]:,} {name}" for name in ("steps", "read-backs", "uploads", "launches"))
    figure = counts["read-backs"] / counts["steps"]
    report(f"Read-backs for each step of {agent}", f"a round has {detail}", figure, 1.05, at_most=True, unit="")


def report_host_share(agent: str) -> None:
    """Time the part of a round that is outside the captured steps, which no GPU shortens."""
    in_steps = 0.0

    def timed(step: Callable[..., Any], *arguments: Any) -> Any:
        nonlocal in_steps
        began = time.process_time()
        result = step(*arguments)
        in_steps += time.process_time() - began
        return result

    with replacing("captured", lambda step, _: partial(timed, step)):
        whole, captured = last_round(*job(agent, "cpu", rounds=2), lambda: np.array([time.process_time(), in_steps]))
    detail = f"{whole - captured:.3f} of {whole:.3f} s on one core"
    report(f"The host's share of a round of {agent}", detail, 100 * (1 - captured / whole), 20, at_most=True, unit="%")


def report_paper_update(seeds: int) -> None:
    steps, updates = 250, 8
    settings = {"preset": "paper", "macro": False, "episode": steps, "updates": updates, "warm_up": 10, "rounds": 2}
    seconds = last_round(*job("istg", "cuda", seeds, validation_share=0, **settings), time.perf_counter)
    work = f"An update of ISTG's paper network with its share of acting, {seeds} seed(s)"
    report(work, torch.cuda.get_device_name(), 1e3 * seconds / steps / updates, PAPER_GOALS[seeds], True, " ms")


def report_gpu_gain(agent: str) -> None:
    runs = [partial(*job(agent, device)) for device in ("cpu", "cuda", "auto")]
    np.testing.assert_equal(dict(runs[1]().tensors), dict(runs[1]().tensors))  # a seed repeats on the GPU
    cpu, gpu, auto = best_times(*runs, repeats=1)
    detail = f"{gpu:.1f} s on the GPU, {cpu:.1f} s on the CPU, {auto:.1f} s with auto"
    if agent != "pairs":
        report(f"Training {agent} on the GPU, over the CPU", detail, cpu / gpu, 5)
    report(f"The time of {agent} with auto, over the faster device's", detail, auto / min(cpu, gpu), 1.2, at_most=True)


def main() -> None:
    torch.set_num_threads(1)
    for agent in PANELS:
        report_counts(agent)
    for agent in ("istg", "minute"):
        report_host_share(agent)
    if not torch.cuda.is_available():
        print("There is no GPU here, so none is timed.")
        return
    torch.set_num_threads(os.cpu_count() or 1)  # the GPU competes with the whole machine
    for seeds in PAPER_GOALS:
        report_paper_update(seeds)
    for agent in PANELS:
        report_gpu_gain(agent)


if __name__ == "__main__":
    main()
    finish()
