"""The Python interface to paperdesk, which does what the commands do. docs/python.md is its manual."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paperdesk.research import evaluate as evaluate
    from paperdesk.research import load as load
    from paperdesk.research import options_of as options_of
    from paperdesk.research import replay as replay
    from paperdesk.research import replay_each as replay_each
    from paperdesk.research import train as train
    from paperdesk.research import tune as tune

    from .datasets import fetch_data as fetch_data
    from .datasets import import_data as import_data
    from .datasets import show_data as show_data
    from .desk import Desk as Desk
    from .experiments import check as check
    from .experiments import compare as compare
    from .experiments import factor as factor
    from .experiments import study as study
    from .installed import agents as agents
    from .trial_log import forget_trials as forget_trials
    from .trial_log import trials as trials

# Each name is imported on first use, so that a replay loads no database, and a desk's tables no compiler.
_NAMES_IN = {
    "paperdesk.research": ("evaluate", "load", "options_of", "replay", "replay_each", "train", "tune"),
    ".datasets": ("fetch_data", "import_data", "show_data"),
    ".desk": ("Desk",),
    ".experiments": ("check", "compare", "factor", "study"),
    ".installed": ("agents",),
    ".trial_log": ("forget_trials", "trials"),
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = sorted(_MODULE_OF)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'paperdesk.api' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
