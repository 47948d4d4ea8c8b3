"""The portfolio builder, which turns an agent's scores into orders in whole lots."""

from .builder import PortfolioBuilder
from .params import PORTFOLIO_KEYS, PortfolioParams

__all__ = ["PORTFOLIO_KEYS", "PortfolioBuilder", "PortfolioParams"]
