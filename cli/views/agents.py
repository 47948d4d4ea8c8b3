"""The screens of `agents`."""

import json
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding

from ..output import plain, table


def render_agents(report: dict[str, Any]) -> RenderableType:
    rows = [(agent["name"], agent["summary"]) for agent in report["agents"]]
    return Group(table(["Agent"], [], rows, "Summary"), "", plain("`paperdesk agents NAME` lists one's parameters."))


def render_agent(agent: dict[str, Any]) -> RenderableType:
    lines: list[RenderableType] = [plain(agent["name"], "bold")]
    if agent["summary"]:
        lines.append(plain(agent["summary"]))
    if not agent["parameters"]:
        return Group(*lines, plain("It has no parameters."))
    lines += ["", plain("Set a parameter with --set KEY=VALUE, or in an account's `params`.")]
    if agent["learns"]:
        lines.append(plain("Those with * may be changed without training again."))
    lines.append("")
    for parameter in agent["parameters"]:
        mark = " *" if agent["learns"] and not parameter["needs_training"] else ""
        value = " is required" if parameter["required"] else f" = {_as_typed(parameter['default'])}"
        allowed = f"  ({parameter['allowed']})" if parameter["allowed"] else ""
        lines.append(
            plain(parameter["name"], "bold") + plain(value + mark, "not bold") + plain(allowed, "not bold dim")
        )
        if parameter["meaning"]:
            lines.append(_indented(parameter["meaning"]))
    for name, values in agent["presets"].items():
        same = next(other for other, others in agent["presets"].items() if others == values)
        settings = "  ".join(f"{key}={_as_typed(value)}" for key, value in values.items())
        lines += ["", plain(f"preset={name}", "bold"), _indented(settings if same == name else f"the same as {same}")]
    return Group(*lines)


def _indented(text: str) -> RenderableType:
    return Padding.indent(plain(text), 4)


def _as_typed(value: Any) -> str:
    """Return a value as `--set` takes it."""
    if value is None:
        return "none"
    return value if value and isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
