"""The screens of `status`, `positions`, `orders`, `fills`, `log`, `why` and `report`."""

import math
from collections import defaultdict
from typing import Any

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from paperdesk.errors import join_names
from paperdesk.metrics.excess import EXCESS_FIGURES
from paperdesk.metrics.performance import COSTS, METRICS, NOTABLE_IDLE_DAYS, describe_idle
from paperdesk.reporting.text import duration, money, price, quantity, short_label, short_money

from ..output import coloured_return, plain, table
from .portfolio import PORTFOLIO_REASONS, is_rebalance, render_rebalance

Rows = list[dict[str, Any]]

_MAX_REASON_VALUES = 24
_MAX_CONTRIBUTIONS = 12
_DIVIDENDS = {True: ", with dividends", False: ", without dividends", None: ", dividends unknown"}
_MAX_NAMES = 8


def render_status(report: dict[str, Any]) -> RenderableType:
    """Return the status screen: a row for each account within 80 columns, and any warnings below the rows."""
    from ...daemon.queries.status import account_warnings  # not at the top, since `--help` needs no database

    accounts = report["accounts"]
    heading = Text("paperdesk  ", "bold")
    heading.append("running" if report["running"] else "not running", "green" if report["running"] else "yellow")
    if not accounts:
        return Group(heading, Text("No account has been opened yet. Start the daemon with `paperdesk run`."))
    mode = f"rehearsal to {report['rehearsal']['to']}" if report["rehearsal"] else "live"
    heading.append(f"  {mode}  {_to_the_minute(report['time'])} UTC", "not bold")

    rows, states, warnings, agent_notes = [], [], [], []
    for name, account in accounts.items():
        rows.append(_status_row(name, account))
        if account["why"]:
            colour = "red" if account["state"] in ("halted", "stale") else "yellow"
            states.append(plain(f"{name}: {account['why']}", colour))
        warnings += [plain(f"{name}: {text}", "yellow") for text in account_warnings(account)]
        if account["agent_status"] and account["agent_status"]["text"]:  # it is empty once a trouble has passed
            agent_notes.append(plain(f"{name}: {account['agent_status']['text']}"))
    figures = table(["Account"], ["Equity", "Return", "Bench", "Drawdn", "Data", "Model"], rows, last="Next")
    if report["backup_warning"]:
        warnings.append(plain(report["backup_warning"], "yellow"))
    notes = states + warnings + agent_notes + _verdict_lines(accounts)
    return Group(heading, Text(), figures, Text(), *_excess_lines(accounts), *notes)


def _excess_lines(accounts: dict[str, Any]) -> list[RenderableType]:
    """Return a table of the accounts' results against their benchmarks, and a line on those with too little data."""
    rows, short = [], []
    for name, account in accounts.items():
        if account["information_ratio"] is None:
            short.append(name)
            continue
        figures = [METRICS[key].format(account[key]) for key in EXCESS_FIGURES]
        dividends = _DIVIDENDS[account["benchmark_includes_dividends"]] if account["benchmark_kind"] == "series" else ""
        rows.append([_short_name(name), account["benchmark"] + dividends, *figures])
    lines: list[RenderableType] = []
    if rows:
        lines += [table(["Account", "Against"], ["Excess a year", "Tracking error", "Inf. ratio"], rows), Text()]
    if short:
        lines.append(plain(f"Too little data for an information ratio: {join_names(short, _MAX_NAMES)}."))
    return lines


def _short_name(name: str) -> Text:
    label = plain(name)
    label.truncate(12, overflow="ellipsis")
    return label


def _verdict_lines(accounts: dict[str, Any]) -> list[Text]:
    """Return a line for each verdict that some account has, with the accounts' names."""
    from ...daemon.verdicts.short_form import in_words

    names = defaultdict(list)
    for name, account in accounts.items():
        names[account["verdict"], account["on_track"]].append(name)
    lines = []
    for (verdict, on_track), named in names.items():
        colour = "red" if on_track is False else "green" if verdict == "skill" else ""
        lines.append(plain(f"Verdict on {join_names(named, _MAX_NAMES)}: {in_words(verdict, on_track)}.", colour))
    return lines


def _status_row(name: str, account: dict[str, Any]) -> list[object]:
    return [
        _short_name(name),
        f"{short_money(account['equity'])} {account['currency']}",
        coloured_return(account["total_return"]),
        "-" if account["benchmark_return"] is None else coloured_return(account["benchmark_return"]),
        f"{account['drawdown']:.1%}",
        *("-" if account[key] is None else duration(account[key]) for key in ("data_age", "model_age")),
        plain(account["next_action"], "" if account["state"] == "trading" else "yellow"),
    ]


def _to_the_minute(iso_time: str) -> str:
    return iso_time[:16].replace("T", " ")


def render_positions(positions: Rows) -> RenderableType:
    if not positions:
        return Text("Nothing is held.")
    rows, warnings = [], []
    for held in positions:
        figures = quantity(held["quantity"]), price(held["cost"]), price(held["price"]), money(held["value"])
        rows.append([held["account"], held["symbol"], *figures, f"{held['weight']:.1%}", coloured_return(held["gain"])])
        if held["idle_days"] >= NOTABLE_IDLE_DAYS:
            idle = describe_idle(held["idle_days"], held["written_down"])
            warnings.append(plain(f"{held['account']}: {held['symbol']} has had {idle}.", "yellow"))
    columns = ["Quantity", "Cost", "Price", "Value", "Weight", "Gain"]
    return Group(table(["Account", "Symbol"], columns, rows), *warnings)


def render_fills(fills: Rows) -> RenderableType:
    rows = (
        [*_trade_key(fill), quantity(fill["quantity"], signed=True), price(fill["price"]), money(fill["fee"])]
        for fill in fills
    )
    return table(["Account", "Bar", "Symbol"], ["Quantity", "Price", "Fee"], rows) if fills else Text("No fills.")


def render_orders(orders: dict[str, Rows]) -> RenderableType:
    past = [[*_trade_key(trade), *_wanted_and_filled(trade), _outcome(trade)] for trade in orders["past"]]
    waiting = []
    for order in orders["waiting"]:
        remark = "; ".join(filter(None, [order["cause"], order["reason"] and f"held up by {order['reason']}"]))
        waiting.append([order["account"], order["symbol"], _request_text(order["request"], order["amount"]), remark])
    return Group(
        table(["Account", "Bar", "Symbol"], ["Wanted", "Filled"], past, "Outcome") if past else "No orders yet.",
        Text(),
        table(["Waiting in", "Symbol", "Request"], [], waiting, "Remark") if waiting else "Nothing is waiting.",
    )


def _trade_key(trade: dict[str, Any]) -> list[str]:
    return [trade["account"], short_label(trade["time"]), trade["symbol"]]


def _wanted_and_filled(trade: dict[str, Any]) -> list[str]:
    return [quantity(trade["wanted"], signed=True), quantity(trade["quantity"], signed=True)]


def _request_text(request: str, amount: float) -> str:
    if request == "order":
        return f"{'buy' if amount > 0 else 'sell'} {quantity(abs(amount))}"
    if not amount:
        return "close"
    return f"hold {amount:.2%} of equity" if request == "weight" else f"hold {quantity(amount)}"


def _outcome(trade: dict[str, Any]) -> str:
    result = "filled"
    if trade["reason"]:
        result = f"{'cut' if trade['quantity'] else 'refused'}: {trade['reason']}"
    return f"{result} ({trade['cause']})" if trade["cause"] else result


def render_log(lines: Rows) -> RenderableType:
    colours = {"error": "red", "warning": "yellow"}
    rows = (
        [_to_the_minute(line["time"]), line["account"] or "", plain(line["message"], colours.get(line["level"], ""))]
        for line in lines
    )
    return table([], ["Time (UTC)", "Account"], rows, "Event")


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
    if is_rebalance(because := report["because"]):
        # Its own table of the largest trades takes the place of a long list of requests.
        listed = requests if len(requests) <= _MAX_NAMES else []
        section("Decision at its close", plain(report["note"]), *listed, Text(), *render_rebalance(because))
        because = {name: value for name, value in because.items() if name not in PORTFOLIO_REASONS}
        because = {} if because.keys() <= {"score"} else because
    else:
        title = "Decision at its close" if requests else "No new request at its close"
        section(title, plain(report["note"]), *requests)
    if because:
        section("Because", _score_attribution(report | {"because": because}) or _reasons(because))
    if report["at_next_open"]:
        section(f"At the next open, {short_label(report['next_bar'])}", *_trades(report["at_next_open"]))
    elif requests:
        met = "Nothing to trade: each target was already met, to the nearest lot, or still held up."
        section("At the next open", Text(met if report["next_bar"] else "It has not been seen yet."))
    return Group(*parts)


def _trades(trades: Rows) -> list[Table]:
    costs = {"fee": "Fees"}
    if any(trade["spread"] for trade in trades):  # a fixed slippage is not split into spread and impact
        costs |= {"spread": "Spread", "impact": "Impact"}
    rows = []
    for trade in trades:
        paid = [money(trade[cost]) for cost in costs]
        rows.append([trade["symbol"], *_wanted_and_filled(trade), price(trade["price"]), *paid, _outcome(trade)])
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
        *profits,
        *_excess_lines(summary["accounts"]),
        *(plain(remark, "yellow") for remark in remarks),
        plain(f"Wrote {summary['out']}."),
    )
