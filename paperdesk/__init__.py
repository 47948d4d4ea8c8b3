"""Paperdesk trains, replays and paper-trades learning agents. This module exports what an agent's author needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .compile_cache import ensure_compile_cache
from .idle_threads import limit_spinning

if TYPE_CHECKING:
    from .agent import Agent as Agent
    from .agent import Finding as Finding
    from .agent import LearningAgent as LearningAgent
    from .broker.terms import Risk as Risk
    from .broker.terms import Terms as Terms
    from .decisions import Cancel as Cancel
    from .decisions import Decision as Decision
    from .decisions import Orders as Orders
    from .decisions import Positions as Positions
    from .decisions import Wait as Wait
    from .decisions import Weights as Weights
    from .errors import InputError as InputError
    from .learning.forecaster import Forecaster as Forecaster
    from .market.build import load_panel as load_panel
    from .market.panel import Panel as Panel
    from .market.view import MarketView as MarketView
    from .orders import Order as Order
    from .orders import WaitingOrder as WaitingOrder
    from .settings import Range as Range
    from .step import AccountView as AccountView

# Each name is imported on first use, so that `paperdesk status` loads neither pandas nor numba.
_MODULE_OF = {
    "AccountView": "step",
    "Agent": "agent",
    "Cancel": "decisions",
    "Decision": "decisions",
    "Finding": "agent",
    "Forecaster": "learning.forecaster",
    "InputError": "errors",
    "LearningAgent": "agent",
    "MarketView": "market.view",
    "Order": "orders",
    "Orders": "decisions",
    "Panel": "market.panel",
    "Positions": "decisions",
    "Range": "settings",
    "Risk": "broker.terms",
    "Terms": "broker.terms",
    "Wait": "decisions",
    "WaitingOrder": "orders",
    "Weights": "decisions",
    "load_panel": "market.build",
}
__all__ = list(_MODULE_OF)  # pyright: ignore[reportUnsupportedDunderAll]

ensure_compile_cache()
limit_spinning()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'paperdesk' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
