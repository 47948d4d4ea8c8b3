"""`models list` and `compare`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.market.times import moment

from ...storage.model_history import challenges_of
from ...storage.reader import Reader
from ...storage.registry import Registry
from ...storage.tables import Account
from ..output import gain, plain, table

_COLOURS = {"promoted": "green", "failed": "red", "degenerate": "yellow"}


def models_report(ledger: Reader, state_dir: Path, name: str | None) -> dict[str, Any]:
    kept, accounts = Registry(state_dir).digests(), {}
    for account in ledger.accounts(name):
        history = sorted(_history(ledger, account), key=lambda event: event["time"])
        if history and (name or account.shadow_of is None):
            champion = ledger.settings(account)[-1]
            accounts[account.name] = {
                "champion": champion.model,
                "trained_until": champion.model_last,
                "history": [event | {"kept": event["model"] in kept} for event in history],
            }
    return {"accounts": accounts}


def _history(ledger: Reader, account: Account) -> Iterator[dict[str, Any]]:
    def event(at: float, model: str | None, last: str | None, origin: str, verdict: str, **more: Any) -> dict[str, Any]:
        facts = {"model": model, "trained_until": last, "origin": origin, "verdict": verdict}
        return {"time": moment(at).isoformat(timespec="seconds"), **facts, "reason": "", "figures": None, **more}

    before = None
    for setting in ledger.settings(account):
        if setting.model not in (None, before) and setting.origin != "promotion":
            verdict = "rolled back to" if setting.origin == "rollback" else "installed"
            yield event(setting.since, setting.model, setting.model_last, setting.origin, verdict)
        before = setting.model
    for each in challenges_of(ledger.session, account.id):
        more = each.model_dump(include={"champion", "reason", "figures"})
        yield event(each.asked_at, each.model, each.model_last, each.origin, each.verdict or "waiting", **more)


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
            *(gain(side[key]) for key in ("total_return", "market_return", "edge")),
            f"{side['max_drawdown']:.1%}",
            f"{side['fills']:,}",
        ]
        for side in (report["a"], report["b"])
    )
    if report["p_value"] is None:
        verdict = f"Too little data: {report['periods']} periods cannot tell skill from luck."
    elif report["ahead"] is None:
        verdict = "Beyond the market, they earned the same."
    else:
        luck = "more than luck would give" if report["verdict"] == "differs" else "which may be luck"
        verdict = f"Beyond the market, {report['ahead']} is ahead, {luck} (p = {report['p_value']:.3f})."
    return Group(
        plain(f"{report['first']} to {report['last']}, on which neither was trained; after costs", "bold"),
        table([report["kind"][:-1].title()], ["Return", "Market", "Beyond it", "Drawdown", "Fills"], rows),
        Text(),
        plain(verdict),
    )
