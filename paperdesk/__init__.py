"""Paper trading for learning agents. These names are what an agent's author needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .compile_cache import ensure_compile_cache

if TYPE_CHECKING:
    from .agent import Agent, LearningAgent
    from .broker.terms import Risk, Terms
    from .decisions import Decision, Orders, Positions, Wait, Weights
    from .errors import InputError
    from .market.build import load_panel
    from .market.panel import Panel
    from .market.view import MarketView
    from .ranges import Range
    from .step import AccountView

# Imported on first use, so that `paperdesk status` loads neither pandas nor numba.
_HOMES = {
    "AccountView": "step",
    "Agent": "agent",
    "Decision": "decisions",
    "InputError": "errors",
    "LearningAgent": "agent",
    "MarketView": "market.view",
    "Orders": "decisions",
    "Panel": "market.panel",
    "Positions": "decisions",
    "Range": "ranges",
    "Risk": "broker.terms",
    "Terms": "broker.terms",
    "Wait": "decisions",
    "Weights": "decisions",
    "load_panel": "market.build",
}
__all__ = [
    "AccountView",
    "Agent",
    "Decision",
    "InputError",
    "LearningAgent",
    "MarketView",
    "Orders",
    "Panel",
    "Positions",
    "Range",
    "Risk",
    "Terms",
    "Wait",
    "Weights",
    "load_panel",
]

ensure_compile_cache()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paperdesk' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
