"""Checking what an agent's hooks return, for replay, `check` and the daemon alike."""

import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from .broker.enums import Request, RequestKind
from .broker.terms import Risk
from .decisions import Decision
from .errors import InputError
from .orders import Order
from .redaction import redact

MAX_HISTORY = 1_000_000  # bars
MAX_AMOUNT = 1e15
# The daemon writes these at every step.
MAX_STATE_BYTES = 64_000_000
MAX_REASONS_BYTES = 8_000_000
MAX_STATUS_LENGTH = 2_000

_REQUEST_KINDS = frozenset(RequestKind) - {RequestKind.NONE}
_PLAIN_NUMBERS = float, int
_NUMBERS: Any = float, int, Real  # the first two are found faster
_WHOLE_REPR = reprlib.Repr()
_WHOLE_REPR.maxother = 100_000


class _RedactedRepr(reprlib.Repr):
    """Removes secrets before it shortens a text, since a part of one would no longer be found."""

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(redact(x), level)

    def repr_instance(self, x: Any, level: int) -> str:
        text = redact(_WHOLE_REPR.repr_instance(x, level))
        return text if len(text) <= self.maxother else f"{text[: self.maxother]}..."


class HookError(InputError):
    """Raised when an agent's hook returns something that cannot be used, which is a bug in the agent."""

    def __init__(self, hook: str, value: object = None, fix: str = "") -> None:
        # One argument is a finished message, which is how the error comes back from another process.
        super().__init__(f"The agent's {hook} is {_RedactedRepr().repr(value)}. {fix}" if fix else hook)


def checked_history(history: Any) -> int:
    if not isinstance(history, Integral) or not 1 <= int(history) <= MAX_HISTORY:
        raise HookError("`history`", history, f"Make it a whole number of bars from 1 to {MAX_HISTORY:,}.")
    return int(history)


def checked_risk(risk: Any) -> Risk:
    if not isinstance(risk, Risk):
        raise HookError("`risk`", risk, "Make it a paperdesk.Risk, such as Risk(stop_loss=0.1).")
    return Risk() & risk  # this validates the limits, which `model_copy` does not


def checked_names(hook: str, names: Any) -> tuple[str, ...]:
    """Return the names as a tuple, reading the common slip `("pe")` as one name and not as its letters."""
    found: Any = (names,) if isinstance(names, str) else tuple(names) if isinstance(names, Iterable) else (None,)
    if not all(isinstance(name, str) and _is_storable(name) for name in found):
        raise HookError(f"`{hook}`", names, "Make it a tuple of names, or () for none.")
    return found


def checked_flag(hook: str, flag: Any) -> bool:
    if isinstance(flag, Collection) or flag not in (True, False):
        raise HookError(f"`{hook}`", flag, "Make it True or False.")
    return bool(flag)


def checked_features(features: Any, bars: int) -> Mapping[str, Any]:
    if not isinstance(features, Mapping):
        raise HookError("result from `features`", features, "Return a dict of numpy arrays, or {} for none.")
    for name, values in features.items():
        if not isinstance(name, str):
            raise HookError("name of a feature", name, "Make it text.")
        if getattr(values, "shape", ())[:1] != (bars,):
            found = getattr(values, "shape", values)
            hook = f"shape of the feature {name!r}" if hasattr(values, "shape") else f"feature {name!r}"
            raise HookError(hook, found, f"Make it a numpy array with a row for each of the {bars:,} bars.")
    return features


def not_a_decision(value: object) -> HookError:
    return HookError("result from `decide`", value, "Return Weights, Positions, Orders, Cancel, Wait or None.")


def checked_requests(decision: Decision, column: Callable[[str], int]) -> list[tuple[int, tuple[int, float]]]:
    """Return the kind and the amount of each of a decision's requests, after its symbol's column."""
    wanted, shared_kind, found = decision.wanted, decision.request_kind, []
    if type(wanted) is not dict and not isinstance(wanted, Mapping):
        raise not_a_decision(wanted)
    kind: Any = shared_kind
    for symbol, amount in wanted.items():
        if shared_kind is None:
            if not (isinstance(amount, Request) and amount.kind in _REQUEST_KINDS):
                raise _not_a_request(symbol, amount)
            kind, amount = amount
        if type(symbol) is not str and not isinstance(symbol, str):
            raise _not_a_request(symbol, Request(kind, amount))
        if not (isinstance(amount, _PLAIN_NUMBERS) and abs(amount) < MAX_AMOUNT):
            _check_amount(symbol, amount)
        found.append((column(symbol), (kind, amount)))
    return found


def _not_a_request(symbol: object, request: object) -> HookError:
    return HookError("request", {symbol: request}, "Give Weights, Positions or Orders a number for each symbol.")


def _check_amount(symbol: str, amount: Any) -> None:
    with suppress(TypeError, ValueError):
        if not isinstance(amount, complex) and abs(amount) < MAX_AMOUNT and abs(float(amount)) < MAX_AMOUNT:
            return
    raise HookError(f"The agent asked for {redact(str(amount)):.80} of {symbol}. Ask for a finite, real amount.")


def check_order(symbol: Any, order: Any, together: bool) -> None:
    """Raise HookError for a new order that has no meaning. A bad price is left to the broker."""
    if not (isinstance(symbol, str) and isinstance(order, Order)):
        raise HookError("order", {symbol: order}, "Give each symbol a paperdesk.Order, or a list of them.")
    if fix := order_fault(order) or (together and "Only plain quantities can fill `together`."):
        given = ", ".join(f"{name}={value!r}" for name, value in order.given().items())
        raise HookError(f"The agent's order for {symbol} is Order({redact(given):.200}). {fix}")


def checked_id(cancelled: Any) -> int:
    if isinstance(cancelled, bool) or not isinstance(cancelled, Integral) or not abs(int(cancelled)) < MAX_AMOUNT:
        raise HookError("`cancel`", cancelled, "Give orders from `account.orders`, their ids, or symbols.")
    return int(cancelled)


def order_fault(order: Order) -> str:
    """Return how to mend an order whose parts do not fit together, or an empty string."""
    quantity, limit, stop, trail, trail_amount, valid, stop_loss, take_profit, trailing_stop, reduce_only = order
    # Testing each in turn takes less time than a loop, and an agent may place orders on every bar.
    if not (
        (quantity is None or isinstance(quantity, _NUMBERS))
        and (limit is None or isinstance(limit, _NUMBERS))
        and (stop is None or isinstance(stop, _NUMBERS))
        and (trail is None or isinstance(trail, _NUMBERS))
        and (trail_amount is None or isinstance(trail_amount, _NUMBERS))
        and (stop_loss is None or isinstance(stop_loss, _NUMBERS))
        and (take_profit is None or isinstance(take_profit, _NUMBERS))
        and (trailing_stop is None or isinstance(trailing_stop, _NUMBERS))
    ):
        return "Give its quantity and prices as numbers."
    if valid is not None and not (isinstance(valid, str) and valid in {"bar", "day", "gtc"}):
        return 'Make `valid` "bar", "day" or "gtc".'
    if reduce_only is not False and (isinstance(reduce_only, Collection) or reduce_only not in (True, False)):
        return "Make `reduce_only` True or False."
    has_exit = not (stop_loss is take_profit is trailing_stop is None)
    if quantity is None:
        is_only_exits = has_exit and limit is stop is trail is trail_amount is None
        return "" if is_only_exits else "Give it a quantity, or only `stop_loss`, `take_profit` and `trailing_stop`."
    if not -MAX_AMOUNT < quantity < MAX_AMOUNT:
        return "Give it a finite quantity."
    if not (trail is trail_amount is None) and (limit is not None or None not in (trail, trail_amount)):
        return "Give it only one of `limit`, `trail` and `trail_amount`."
    return "An order that only reduces a position opens none for exits to close." if reduce_only and has_exit else ""


def check_description(note: str, reasons: str | None) -> None:
    """Raise HookError unless the ledger can store a decision's note and the JSON of its reasons."""
    if not _is_storable(note):
        raise HookError("note", note, "It has a lone surrogate, which is not text. Remove that.")
    if reasons and len(reasons) > MAX_REASONS_BYTES:
        size = f"{len(reasons) / 1e6:,.0f} MB"
        raise HookError("`because`, with its features,", size, f"Keep it under {MAX_REASONS_BYTES / 1e6:g} MB.")


def check_state(state: Any) -> None:
    if not isinstance(state, dict):
        raise HookError("`state`", state, "Make it a dict, as `Agent.__init__` does.")
    status = state.get("status")
    text = status.get("text", "") if isinstance(status, dict) else ""
    if not isinstance(text, str | Real | None) or len(str(text)) > MAX_STATUS_LENGTH:
        raise HookError('`state["status"]["text"]`', text, f"Make it text of at most {MAX_STATUS_LENGTH:,} characters.")


def check_state_size(size: int) -> None:
    if size > MAX_STATE_BYTES:
        raise HookError("`state`", f"{size / 1e6:,.0f} MB", f"Keep it under {MAX_STATE_BYTES / 1e6:g} MB.")


def _is_storable(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)
