"""The facts about a symbol. `status` reads these from the ledger, so they need no numpy."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Security:
    """The facts about a symbol other than its bars, from the `securities` table. Dates are days since 1970."""

    symbol: str
    industry: str | None = None
    listed: int | None = None
    delisted: int | None = None
    merged_into: str | None = None
    merge_ratio: float | None = None  # shares of `merged_into` for each of its own
    step: float | None = None  # quantities are multiples of this
    min_notional: float | None = None  # the smallest value of an order
    tick: float | None = None
    taker_fee: float | None = None
    borrow_fee: float | None = None  # a fraction of a short position's value, for each year
    half_spread_bps: float | None = None  # in place of the estimate
    delisting_return: float | None = None  # from its last close to what holders got
    rules: str | None = None  # the name of its board, if its code does not show it
    name: str | None = field(default=None, compare=False, repr=False)  # only for people to read

    def before_delisting(self) -> "Security":
        """Return the security without the facts of its delisting, and without its name, which may give that away."""
        if self.delisted is self.merged_into is self.merge_ratio is self.delisting_return is self.name is None:
            return self
        return replace(self, delisted=None, merged_into=None, merge_ratio=None, delisting_return=None, name=None)
