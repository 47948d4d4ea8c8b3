"""Finds in an account's journal whether its market refused it shorts or leverage. This needs no numpy."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from ..broker.enums import Reason, display_name
from ..market.venues import VENUES, Market

Forbidden = Literal["shorts", "leverage"]

_NO_SHORTING, _CASH, _MARGIN = map(display_name, (Reason.NO_SHORTING, Reason.CASH, Reason.MARGIN))
_MIN_SHORT = 0.02  # of a sale; a fee that is taken in coins leaves a little less to sell than was bought
_MIN_LEVERAGE = 0.2  # of equity; a gap at the open leaves a fully invested account a little short of cash


class TradeOutcome(NamedTuple):
    """A signed quantity that was wanted at a bar, the part of it that traded, and the reason for less."""

    bar: int
    symbol: str
    wanted: float
    quantity: float
    reason: str


# Takes a bar and some symbols, and returns the value of one unit of each as a share of the account's equity.
UnitWeights = Callable[[int, Collection[str]], Mapping[str, float]]


def find_forbidden(
    market: Market, outcomes: Sequence[TradeOutcome], unit_weights: UnitWeights, may_borrow: bool = True
) -> list[Forbidden]:
    """Return which of shorts and leverage were refused, given the outcomes of an account's orders, oldest first.

    `may_borrow` is False for an agent that never asked to buy with more than its cash.
    """
    found: list[Forbidden] = []
    sales = (outcome for outcome in outcomes if outcome.reason == _NO_SHORTING)
    if any(abs(sale.wanted - sale.quantity) > _MIN_SHORT * abs(sale.wanted) for sale in sales):
        found.append("shorts")
    limit = _MARGIN if VENUES[market].lends_on_margin else _CASH
    if may_borrow and any(share > _MIN_LEVERAGE for share in _unfunded_shares(outcomes, limit, unit_weights)):
        found.append("leverage")
    return found


def _unfunded_shares(outcomes: Sequence[TradeOutcome], limit: str, unit_weights: UnitWeights) -> Iterable[float]:
    """Yield, for each bar, the share of equity that `limit` cut from orders, less what held-up sales would free."""
    unsold: dict[str, float] = {}  # kept over the bars, since a standing refusal is in the journal only once
    for bar, at_bar in groupby(outcomes, lambda outcome: outcome.bar):
        unfunded = {}
        for outcome in at_bar:
            unfilled = abs(outcome.wanted - outcome.quantity)
            unsold.pop(outcome.symbol, None)
            if outcome.reason == limit:
                unfunded[outcome.symbol] = unfilled
            elif outcome.wanted < 0 and unfilled and outcome.reason != _NO_SHORTING:
                unsold[outcome.symbol] = unfilled
        if unfunded:
            net = unfunded | {symbol: -quantity for symbol, quantity in unsold.items()}
            yield sum(net[symbol] * weight for symbol, weight in unit_weights(bar, net).items() if weight > 0)


def describe_forbidden(market: Market, forbidden: Collection[str]) -> str | None:
    """Return the warning with which a result begins if shorts or leverage were refused, or else None."""
    venue = VENUES[market]
    no_loan = "lends only up to its margin requirement" if venue.lends_on_margin else "lends no money"
    causes = {"shorts": "allows no short sales", "leverage": no_loan}
    refused = [name for name in causes if name in forbidden]
    if not refused:
        return None
    return (
        f"Its {' and '.join(refused)} {'was' if refused == ['leverage'] else 'were'} refused: the {market} market "
        f"{' and '.join(causes[name] for name in refused)}. The figures are those of the part that could be traded, "
        "not of the strategy as it was meant."
    )
