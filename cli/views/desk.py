"""The screens of `why` and `report`."""

import math
from typing import Any

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from paperdesk.metrics.performance import COSTS
from paperdesk.reporting.orders import describe_outcome
from paperdesk.reporting.text import money, price, quantity, short_label

from ..output import plain, table
from .activity import wanted_and_filled
from .orders import cancellations, earlier_orders, placed_orders
from .portfolio import PORTFOLIO_REASONS, is_rebalance, render_rebalance
from .status import excess_lines, forbidden_lines

Rows = list[dict[str, Any]]

_MAX_REASON_VALUES = 24
_MAX_CONTRIBUTIONS = 12
_MAX_NAMES = 8


def _request_text(request: str, amount: float) -> str:
    if request == "order":
        return f"{'buy' if amount > 0 else 'sell'} {quantity(abs(amount))}"
    if not amount:
        return "close"
    return f"hold {amount:.2%} of equity" if request == "weight" else f"hold {quantity(amount)}"


def render_why(report: dict[str, Any]) -> RenderableType:
    model = f", model {report['model']}" if report["model"] else ""
    late = " (caught up after downtime)" if report["caught_up"] else ""
    parts: list[RenderableType] = [
        plain(f"{report['account']} ({report['agent']}{model}) on the bar {short_label(report['time'])}{late}", "bold"),
        plain(f"Equity {money(report['equity'])} {report['currency']}, of which cash {money(report['cash'])}"),
    ]
    if report["in_sample"]:
        parts.append(Text("In-sample: the model was trained on this date.", "yellow"))

    def section(title: str, *content: RenderableType) -> None:
        parts.extend([Text(), Text(title, "bold"), Padding.indent(Group(*content), 2)])

    if report["events"] or report["at_this_open"]:
        section("Earlier in this bar", *map(plain, report["events"]), *_trades(report["at_this_open"]))
    requests = [plain(f"{symbol}: {_request_text(*request)}") for symbol, request in report["requests"].items()]
    if report["closes_others"]:
        requests.append(Text("close every other position"))
    if report["together"] and len(report["requests"]) > 1:
        requests.append(Text("all of these, or none"))
    orders = [*cancellations(report["cancel"], report["cancelled"]), *placed_orders(report["orders"])]
    if is_rebalance(because := report["because"]):
        # Its own table of the largest trades takes the place of a long list of requests.
        listed = requests if len(requests) <= _MAX_NAMES else []
        section("Decision at its close", plain(report["note"]), *listed, *orders, Text(), *render_rebalance(because))
        because = {name: value for name, value in because.items() if name not in PORTFOLIO_REASONS}
        because = {} if because.keys() <= {"score"} else because
    else:
        title = "Decision at its close" if requests or orders else "No new request at its close"
        section(title, *[plain(report["note"])] * bool(report["note"]), *requests, *orders)
    if because:
        section("Because", _score_attribution(report | {"because": because}) or _reasons(because))
    if report["at_next_open"]:
        when = "In the next bar" if any(trade["order"] for trade in report["at_next_open"]) else "At the next open"
        section(f"{when}, {short_label(report['next_bar'])}", *_trades(report["at_next_open"]))
    elif requests:
        met = "Nothing to trade: each target was already met, to the nearest lot, or still held up."
        section("At the next open", Text(met if report["next_bar"] else "It has not been seen yet."))
    if report["earlier_orders"]:
        section("Waiting from earlier decisions", *earlier_orders(report["earlier_orders"]))
    return Group(*parts)


def _trades(trades: Rows) -> list[Table]:
    costs = {"fee": "Fees"}
    if any(trade["spread"] for trade in trades):  # a fixed slippage is not split into spread and impact
        costs |= {"spread": "Spread", "impact": "Impact"}
    rows = []
    for trade in trades:
        paid = [money(trade[cost]) for cost in costs]
        rows.append([trade["symbol"], *wanted_and_filled(trade), price(trade["price"]), *paid, describe_outcome(trade)])
    return [table(["Symbol"], ["Wanted", "Permitted", "Price", *costs.values()], rows, "Outcome")] if trades else []


def _reasons(because: dict[str, Any]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for name, value in because.items():
        # Columns wrap between values, never inside one.
        grid.add_row(plain(name), Columns(map(plain, _reason_values(value)), padding=(0, 3)))
    return grid


def _reason_values(value: Any) -> list[str]:
    if not isinstance(value, dict | list):
        return [f"{value:.4g}" if isinstance(value, float) else str(value)]
    named = value.items() if isinstance(value, dict) else [("", item) for item in value]
    texts = [f"{name} {', '.join(_reason_values(item))}".strip() for name, item in named]
    return [*texts[:_MAX_REASON_VALUES], "…"] if len(texts) > _MAX_REASON_VALUES else texts


def _score_attribution(report: dict[str, Any]) -> RenderableType | None:
    """Return the first requested symbol's score and a table of what each input added to it, or a note if it is NaN.

    Return None unless the decision's reasons are a `score` and its contributions, each given by symbol.
    """
    reasons = dict(report["because"])
    symbol = next(iter(report["requests"]), None)
    by_symbol = all(isinstance(value, dict) and isinstance(value.get(symbol), float) for value in reasons.values())
    if not by_symbol or len(reasons) < 2 or "score" not in reasons:
        return None
    scores = reasons.pop("score")
    if math.isnan(scores[symbol]):
        return plain(f"{symbol} has no score: it could not be ranked on this bar.")
    names = sorted(reasons, key=lambda name: -abs(reasons[name][symbol]))
    rows = [[f"{reasons[name][symbol]:+.3f}", name] for name in names[:_MAX_CONTRIBUTIONS]]
    if rest := [reasons[name][symbol] for name in names[_MAX_CONTRIBUTIONS:]]:
        rows.append([f"{sum(rest):+.3f}", f"the other {len(rest)}, which --json lists"])
    hint = " --symbol shows another." if len(scores) > 1 else ""
    return Group(plain(f"{symbol} scored {scores[symbol]:+.3f}.{hint}"), table([], ["Share"], rows, "Of"))


def render_desk_report(summary: dict[str, Any]) -> RenderableType:
    from ...daemon.queries.report_page import cautions  # not at the top, since it loads pandas

    rows, remarks = [], []
    for name, account in summary["accounts"].items():
        profit = account["profit"]
        costs = round(sum(profit[cost] for cost in COSTS), 8)
        amounts = profit["price"], profit["dividends"], costs, profit["total"]
        rows.append([name, account["currency"], *map(money, amounts)])
        if marks := cautions(account):
            remarks.append(f"{name}: some of its bars are {' or '.join(marks)}.")
        if account["hindsight"]:
            remarks.append(f"{name}: {account['hindsight']}")
    remarks += [f"{name} has not yet taken a step." for name in summary["not_started"]]
    profits = [table(["Account", "In"], ["Price", "Dividends", "Costs", "Profit"], rows), Text()] if rows else []
    return Group(
        *forbidden_lines(summary["accounts"]),
        *profits,
        *excess_lines(summary["accounts"]),
        *(plain(remark, "yellow") for remark in remarks),
        plain(f"Wrote {summary['out']}."),
    )
