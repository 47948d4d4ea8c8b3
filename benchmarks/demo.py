"""The first `demo` after an install, which finds no compiled code and no calendar in any cache. It needs two cores."""

import os
import time
from tempfile import TemporaryDirectory

from .harness import PAPERDESK, finish, report, usage


def run_demo(caches: str) -> tuple[float, float]:
    """Return the demo's seconds by the clock, and the CPU seconds of all its processes."""
    began = time.perf_counter()
    cpu, _ = usage([*PAPERDESK, "demo"], env=os.environ | {"NUMBA_CACHE_DIR": caches, "XDG_CACHE_HOME": caches})
    return time.perf_counter() - began, cpu


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        cold, cold_cpu = run_demo(scratch)
        warm, warm_cpu = run_demo(scratch)
    detail = f"{cold_cpu:.1f} s of CPU. The next one takes {warm:.1f} s, and {warm_cpu:.1f} s of CPU."
    report("A cold demo", detail, cold, 30, at_most=True, unit=" s")
    finish()
