"""Each account's champion model, and the history of the models that it was given or offered."""

from collections.abc import Iterator
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

from paperdesk.market.times import utc_datetime
from paperdesk.selection import EVERYTHING, Selection

from ...storage.model_history import challenges_of
from ...storage.reader import Reader, open_reader
from ...storage.registry import Registry
from ...storage.tables import Account, Challenge, SettingsVersion

MODEL_COLUMNS = ("account", "time", "model", "trained_until", "origin", "verdict", "reason", "kept")


def models_report(state_dir: Path, name: str | None = None, selection: Selection = EVERYTHING) -> dict[str, Any]:
    """Return the current model and model history of the account `name`, or of each active non-shadow that has any."""
    accounts = {}
    first, last = selection.in_utc()
    with open_reader(state_dir) as reader:
        stored = Registry(reader.folder).digests()
        for account in reader.accounts(name):
            history = sorted(_history(reader, account), key=itemgetter("time"))
            if history and (name or account.shadow_of is None):
                version = reader.settings(account)[-1]
                accounts[account.name] = {
                    "champion": version.model,
                    "trained_until": version.model_last,
                    "history": [
                        event | {"kept": event["model"] in stored}
                        for event in history
                        if first <= datetime.fromisoformat(event["time"]).timestamp() <= last
                    ],
                }
    return {"accounts": accounts}


def _history(reader: Reader, account: Account) -> Iterator[dict[str, Any]]:
    previous_model = None
    for version in reader.settings(account):
        # A promotion is listed once, as the challenge that it won.
        if version.model not in (None, previous_model) and version.origin != "promotion":
            yield _event(version, version.since, "rolled back to" if version.origin == "rollback" else "installed")
        previous_model = version.model
    for challenge in challenges_of(reader.session, account.id):
        outcome = challenge.model_dump(include={"champion", "reason", "figures"})
        yield _event(challenge, challenge.asked_at, challenge.verdict or "waiting") | outcome


def _event(row: SettingsVersion | Challenge, time: float, verdict: str) -> dict[str, Any]:
    return {
        "time": utc_datetime(time).isoformat(timespec="seconds"),
        "model": row.model,
        "trained_until": row.model_last,
        "origin": row.origin,
        "verdict": verdict,
        "reason": "",
        "figures": None,
    }
