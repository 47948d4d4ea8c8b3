"""The screen of `trials list`."""

import json
from collections import defaultdict
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from ..output import plain, pluralised, table

_NEWEST = 30
_MAX_DETAIL = 80  # characters


def render_trials(trials: list[dict[str, Any]], everything: bool) -> RenderableType:
    if not trials:
        return plain("No trial is logged. `replay`, `evaluate` and `tune` log them.")
    varied = _varied_params(trials)
    rows = []
    for trial in trials if everything else trials[-_NEWEST:]:
        params = _params(trial).items()
        settings = " ".join(f"{name}={value}" for name, value in params if name in varied[trial["agent"]])
        detail = " ".join(filter(None, [trial["command"], settings, trial["failure"] and "(failed)"]))
        span = f"{trial['first']} {trial['last']}"
        rows.append([trial["id"], trial["agent"].rpartition(":")[2], trial["symbols"], span, detail[:_MAX_DETAIL]])
    shown = "" if len(rows) == len(trials) else f" These are the newest {len(rows)}; --all shows the rest."
    footer = f"{pluralised(len(trials), 'trial')}.{shown} `evaluate` says which of them count."
    return Group(table(["Id", "Agent", "Symbols", "Dates"], [], rows, "Run"), Text(), plain(footer))


def _varied_params(trials: list[dict[str, Any]]) -> dict[str, set[str]]:
    """Return for each agent the names of the parameters that differ among its trials."""
    values = defaultdict(set)
    for trial in trials:
        for name, value in _params(trial).items():
            values[trial["agent"], name].add(value)
    varied = defaultdict(set)
    for (agent, name), seen in values.items():
        if len(seen) > 1:
            varied[agent].add(name)
    return varied


def _params(trial: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value, separators=(",", ":")) for name, value in trial["params"].items()}
