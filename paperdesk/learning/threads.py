"""A limit on torch's threads. This module does not import torch, so agents that do without it can use it too."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Run torch, if it is loaded, on one thread inside the block, and restore its thread count afterwards.

    A sum's last bits depend on the number of threads, and threads cost a small network more than they give.
    """
    torch = sys.modules.get("torch")
    if torch is None or torch.get_num_threads() == 1:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
