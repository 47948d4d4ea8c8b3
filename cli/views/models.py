"""The screens of the `models` commands and of `compare`."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.metrics.p_values import p_value_text

from ..output import coloured_return, plain, pluralised, table

_ABOUT_EDGE = (
    '"Market" is buy-and-hold. "Beyond it" is the edge, which also leaves out the short rate, '
    "later listings and any tilt to size or liquidity."
)
_COLOURS = {"promoted": "green", "failed": "red", "degenerate": "yellow"}


def render_outcome(outcome: dict[str, Any]) -> Text:
    return plain(outcome["message"])


def render_models(report: dict[str, Any]) -> RenderableType:
    parts: list[RenderableType] = []
    for name, account in report["accounts"].items():
        champion = f"trades {account['champion']}, trained up to {account['trained_until']}"
        heading = plain(f"{name} {champion if account['champion'] else 'has no model yet'}", "bold")
        rows = table(["Date", "Model"], [], map(_row, account["history"]), "Verdict")
        rows.columns[0].no_wrap = rows.columns[1].no_wrap = True
        parts += [Text(), heading, rows]
    return Group(*parts[1:]) if parts else Text("No account has a model.")


def _row(event: dict[str, Any]) -> list[object]:
    pruned = " (pruned)" if event["model"] and not event["kept"] else ""
    verdict = plain(event["verdict"] + pruned, _COLOURS.get(event["verdict"], ""))
    reason = plain(event["reason"] and f". {event['reason']}", "default")
    return [event["time"][:10], event["model"] or "", verdict + reason]


def render_comparison(report: dict[str, Any]) -> RenderableType:
    rows = (
        [
            side["name"],
            *(coloured_return(side[key]) for key in ("total_return", "market_return", "edge")),
            f"{side['max_drawdown']:.1%}",
            f"{side['fills']:,}",
        ]
        for side in (report["a"], report["b"])
    )
    if report["p_value"] is None:
        periods, needed = pluralised(report["periods"], "period"), pluralised(report["days_needed"], "more trading day")
        verdict = f"Too little data: {periods} cannot tell skill from luck. A first answer needs {needed}."
    elif report["ahead"] is None:
        verdict = "Beyond the market, they earned the same."
    else:
        luck = "more than luck would give" if report["verdict"] == "differs" else "which may be luck"
        verdict = f"Beyond the market, {report['ahead']} is ahead, {luck} ({p_value_text(report['p_value'])})."
    return Group(
        plain(f"{report['first']} to {report['last']}, on which neither was trained; after costs", "bold"),
        table([report["kind"][:-1].title()], ["Return", "Market", "Beyond it", "Drawdown", "Fills"], rows),
        Text(),
        Text(_ABOUT_EDGE),
        plain(verdict),
    )
