"""Long work that shows its progress, and that the same command takes up again after Ctrl-C."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from typer import Exit


@contextmanager
def watched(work: str, estimates: bool = False) -> Iterator[Callable[[int, int, str], None]]:
    from ..views.progress import progress_bar, say

    try:
        with redirect_stdout(sys.stderr), progress_bar(work, estimates) as progress:
            yield progress
    except KeyboardInterrupt:
        say("Stopped. Finished work is kept, and the same command goes on from it.")
        raise Exit(130) from None
