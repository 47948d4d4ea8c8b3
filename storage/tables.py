"""The ledger's tables. Times are seconds since 1970 in UTC, and `bar` is a bar's label."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any, cast

from sqlalchemy import JSON, Index, text
from sqlmodel import Field, SQLModel

from paperdesk.market.rules import Currency
from paperdesk.market.times import midnight, utc_datetime
from paperdesk.market.venues import Market, quote_currency

REVISION = "0010"  # the newest migration

# Rows are read by their key, so storing them in key order saves an index.
_CLUSTERED: Any = {"sqlite_with_rowid": False}

# The conditions of partial indexes. SQLite uses such an index only for a query that has the very same condition.
IS_NO_TRADE = "event NOT IN ('trade', 'halt')"
IS_OF_ORDER = '"order" != 0'
HINDSIGHT = "CASE WHEN json_valid(layout) THEN json_extract(layout, '$.hindsight') END"


def _with_warm_up_index(table: str) -> Any:
    index = Index(f"{table}_of_warm_up", "account_id", "after_step", sqlite_where=text("after_step IS NOT NULL"))
    return index, _CLUSTERED


def _account(primary_key: bool = True) -> Any:
    return Field(foreign_key="account.id", primary_key=primary_key)


class DeskInfo(SQLModel, table=True):
    """The single row that says whether a state folder holds a live desk or a rehearsal, and of which dates."""

    __tablename__: Any = "desk"
    id: int = Field(default=1, primary_key=True)
    rehearsal_from: str | None = None  # a date; none for a live desk
    rehearsal_to: str | None = None


class Account(SQLModel, table=True):
    """A paper-trading account: the facts that are fixed when it opens, and its present status."""

    id: int = Field(default=None, primary_key=True)
    name: str = Field(unique=True)
    agent: str
    market: str
    interval: str
    currency: str
    initial_cash: float
    started_at: float  # it trades only on bars that close later
    configured: bool = True  # the config still had it at the last start
    paused: bool = False
    fault: str | None = None  # why the agent is no longer asked
    waiting_for: str | None = None  # what holds the account up for now
    troubled: bool = False  # whether `waiting_for` is a failure rather than an ordinary wait
    archived_at: float | None = None
    shadow_of: int | None = None  # for a shadow account, the account for which it tests a challenger
    trial_ends: float | None = None  # when the shadow period ends; none if the user opened the shadow account

    def currency_rules(self) -> Currency:
        """Return the rules of the account's currency, such as its decimals. The ledger stores only its name."""
        return quote_currency(cast(Market, self.market), f"/{self.currency}")

    def archive_and_rename(self, now: float) -> None:
        """Archive the account and add the date and id to its name, so that a new account can take the old name."""
        self.archived_at = self.archived_at or now
        self.name = f"{self.name}@{utc_datetime(self.archived_at):%Y-%m-%d}.{self.id}"


class SettingsVersion(SQLModel, table=True):
    """One version of an account's settings and model, which applies to the bars that close after `since`."""

    __tablename__: Any = "setting"
    id: int = Field(default=None, primary_key=True)
    account_id: int = _account(primary_key=False)
    since: float
    config: dict[str, Any] = Field(sa_type=JSON)
    model: str | None = None  # its digest, which names its folder under models/
    model_last: str | None = None  # the last date that it was trained on
    origin: str = "config"  # what made this version: config, promotion or rollback
    configured_model: str | None = None  # the digest of the config's model, which may since have been replaced

    def trained_until(self, market: str) -> int:
        """Return in epoch seconds when the last day of the model's training data ends, or 0 if there is no model."""
        if not self.model_last:
            return 0
        return midnight(date.fromisoformat(self.model_last) + timedelta(days=1), cast(Market, market))


class Challenge(SQLModel, table=True):
    """One attempt to replace an account's model (the champion) by another (the challenger), with its verdict."""

    id: int = Field(default=None, primary_key=True)
    account_id: int = _account(primary_key=False)
    origin: str  # schedule or request for a retraining; hand for a user's model; shadow at a shadow period's end
    asked_at: float
    champion: str | None = None
    model: str | None = None
    model_last: str | None = None
    verdict: str | None = None  # none while it waits or trains
    reason: str = ""
    judged_until: str | None = None  # the test period's last date; a winner is in-sample up to it
    figures: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class SessionStart(SQLModel, table=True):
    """How an account was set up in memory for its steps from `bar` on, so that `verify` can set it up the same way."""

    __tablename__: Any = "seating"
    __table_args__ = (
        Index("seating_with_hindsight", "account_id", "bar", sqlite_where=text(f"{HINDSIGHT} IS NOT NULL")),
    )
    account_id: int = _account()
    bar: int = Field(primary_key=True)
    layout: dict[str, Any] = Field(sa_type=JSON)
    fingerprints: dict[str, Any] = Field(sa_type=JSON)  # of the warm-up, model, settings and code


class Inputs(SQLModel, table=True):
    """The bars, or one field's values, of some symbols at one bar time, as the account saw them. It never changes.

    `format8/blocks.py` writes and decodes this table and the next two.
    """

    __table_args__ = _with_warm_up_index("inputs")
    account_id: int = _account()
    bar: int = Field(primary_key=True)
    field: str = Field(primary_key=True)  # the name of an extra data column of the user's; empty for the bars
    number: int = Field(primary_key=True)  # above 0 for symbols that a later warm-up added
    received_at: int
    after_step: int | None  # for a row of a warm-up, the label of the account's newest step when it was recorded
    digest: bytes  # the SHA-256 of the symbols and their values
    symbols_id: int  # a chunk, as is the next
    own_id: int | None  # each symbol's place in a block, with the account's own `factor` and `member`
    inline: bytes | None  # the values themselves, if the symbols are too few for a block


class Block(SQLModel, table=True):
    """The bars, or one field's values, of some symbols at one bar time, which any number of accounts refer to."""

    __table_args__ = _CLUSTERED
    bar: int = Field(primary_key=True)
    field: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    symbols_id: int  # a chunk, as are the next two
    fast_id: int  # the columns that change with every bar
    slow_id: int


class Chunk(SQLModel, table=True):
    """A compressed list of symbols or table of numbers, which is stored once however often it occurs."""

    id: int = Field(default=None, primary_key=True)
    digest: bytes = Field(unique=True)  # the SHA-256 of its content
    data: bytes


class SeriesValue(SQLModel, table=True):
    """The value of an outside series, such as a macro figure, as an account knew it at a bar's close."""

    __tablename__: Any = "reading"
    __table_args__ = _with_warm_up_index("reading")
    account_id: int = _account()
    bar: int = Field(primary_key=True)
    series: str = Field(primary_key=True)
    value: float | None
    after_step: int | None  # as in Inputs


class Story(SQLModel, table=True):
    """An item of news as the account read it, under the bar at whose close it was first known."""

    __table_args__ = _with_warm_up_index("story")
    account_id: int = _account()
    bar: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    symbol: str
    published: int
    headline: str
    body: str
    after_step: int | None  # as in Inputs


class Step(SQLModel, table=True):
    """An account's decision at one bar's close, with its balances at that moment."""

    __table_args__ = _CLUSTERED
    account_id: int = _account()
    bar: int = Field(primary_key=True)
    closed_at: int
    decided_at: int
    caught_up: bool  # decided after the open at which it would fill
    setting_id: int = Field(foreign_key="setting.id")
    equity: float
    cash: float
    benchmark: float
    note: str
    detail: dict[str, Any] | None = Field(sa_type=JSON)  # the requests, orders and cancellations, and their reasons
    hash: bytes  # the SHA-256 of the step before's hash and of all that this one recorded; see `format10/chain.py`


class Books(SQLModel, table=True):
    """The latest cash, running totals and agent state of an account, or of the benchmark that runs beside it."""

    __table_args__ = _CLUSTERED
    account_id: int = _account()
    is_benchmark: bool = Field(primary_key=True)
    next_close: int
    totals: dict[str, Any] = Field(sa_type=JSON)  # the broker's account record
    agent_state: dict[str, Any] = Field(sa_type=JSON)
    agent_arrays: bytes | None  # safetensors

    def all_totals(self) -> dict[str, Any]:
        """Return the broker's running totals, such as cash and fees. A total that was never stored reads as zero."""
        return defaultdict(int, self.totals)


class Position(SQLModel, table=True):
    """The broker's latest state for one symbol of an account or its benchmark. An all-zero state has no row."""

    __table_args__ = _CLUSTERED
    account_id: int = _account()
    is_benchmark: bool = Field(primary_key=True)
    symbol: str = Field(primary_key=True)
    quantity: float
    amount: float
    receivable: float
    entry: float
    fresh: float
    accrued_borrow: float
    bought_today: float
    sold_today: float
    written_down: float
    written_off: float
    idle_days: int
    pay_day: int
    request: int
    forced: int
    refused: int
    tax_lots: list[Any] = Field(sa_type=JSON)


class StoredOrder(SQLModel, table=True):
    """An order that waits at an account's broker, with the fields of ORDER_STATE. One that has ended has no row."""

    __tablename__: Any = "waiting"
    __table_args__ = _CLUSTERED
    account_id: int = _account()
    symbol: str
    id: int = Field(primary_key=True)  # each account numbers its own orders
    group: int
    quantity: float
    filled: float
    limit: float
    stop: float
    trail: float
    trail_amount: float
    day: int
    kind: int
    side: int
    valid: int
    refused: int
    halted: int
    has_begun: bool
    triggered: bool
    reduce_only: bool
    is_exit: bool
    covers_position: bool


class OrderDigest(SQLModel, table=True):
    """The checksum of an account's waiting orders after a step that changed any. The step's hash covers this row."""

    __table_args__ = _CLUSTERED
    account_id: int = _account()
    bar: int = Field(primary_key=True)
    last_id: int  # of the newest order that had been placed by then
    digest: bytes


class JournalEntry(SQLModel, table=True):
    """A line of the broker's journal: a fill, a refusal, an order's end, a dividend, a split or a charge."""

    __tablename__: Any = "entry"
    __table_args__ = (
        Index("entry_by_bar", "account_id", "bar"),
        Index("entry_without_trade", "account_id", "bar", sqlite_where=text(IS_NO_TRADE)),
        Index("entry_by_order", "account_id", "order", sqlite_where=text(IS_OF_ORDER)),
    )
    id: int = Field(default=None, primary_key=True)
    account_id: int = _account(primary_key=False)
    bar: int
    symbol: str
    event: str
    reason: str
    cause: str
    wanted: float
    quantity: float
    price: float
    fee: float
    cash: float
    spread: float
    impact: float
    # These are zero or empty unless the entry is about a waiting order.
    order: int = 0  # its id
    kind: str = ""
    limit: float = 0.0
    stop: float = 0.0
    left: float = 0.0  # the signed quantity that goes on waiting


class RuleChange(SQLModel, table=True):
    """An account's books when a release changed the broker's rules. `verify` replays from the newest of these."""

    account_id: int = _account()
    last_bar: int = Field(primary_key=True)  # the last bar stepped under the earlier rules
    closed_at: int
    note: str  # what changed, for the log
    books: list[dict[str, Any]] = Field(sa_type=JSON)  # the account's rows of Books, without their arrays
    agent_arrays: bytes | None
    positions: list[dict[str, Any]] = Field(sa_type=JSON)  # the account's rows of Position


class Verdict(SQLModel, table=True):
    """The daemon's newest answers on an account, which `status` shows. They can be worked out again from the record."""

    account_id: int = _account()
    closed_at: int  # of the last step that was judged
    verdict: str
    p_value: float | None = None
    on_track: bool | None = None
    days_needed: int | None = None


class Backtest(SQLModel, table=True):
    """The replay on earlier dates that an account is compared with, from one version of its settings on."""

    setting_id: int = Field(foreign_key="setting.id", primary_key=True)
    source: str | None = None  # backtest or validation; none if there could be no replay
    description: str  # of the replay, or of why there is none
    days: dict[str, list[float]] | None = Field(default=None, sa_type=JSON)  # each day's return, edge, turnover, costs


class Command(SQLModel, table=True):
    """A user's `pause`, `resume` or `flatten`, which waits here until the daemon applies it."""

    id: int = Field(default=None, primary_key=True)
    account_id: int = _account(primary_key=False)
    action: str
    given_at: float
    applied_before: int | None = Field(default=None, index=True)  # a bar's label; none while it waits


class Notice(SQLModel, table=True):
    """A line of the desk's log, which `paperdesk log` shows."""

    id: int = Field(default=None, primary_key=True)
    at: float
    account: str | None
    level: str
    message: str


class UnsentMessage(SQLModel, table=True):
    """A notification that one service has not yet taken. It is no part of the record, and is deleted once sent."""

    __tablename__: Any = "outbox"
    id: int = Field(default=None, primary_key=True)
    service: str  # its kind and its place among that kind, such as "Slack 1"
    at: float
    title: str
    body: str
    dropped: int  # if not zero, the row stands for this many messages that were given up
