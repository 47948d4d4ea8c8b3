"""The command line. It only parses arguments and prints results, and no other part of paperdesk imports it."""

import os
import sys
from types import TracebackType

_print_traceback = sys.excepthook


def _print_unless_interrupted(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        _print_traceback(kind, error, frames)


# This is set before the imports, during which no command can handle Ctrl-C yet.
sys.excepthook = _print_unless_interrupted
# OpenBLAS's threads spin while they wait for each other, so on a busy machine a product can take a hundred times as
# long. Our matrices are small, and `paperdesk.threads` shares the work on many of them among the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
