"""Counts the rebalances that failed or left a limit unmet, and shows them in `status` and in a replay's report."""

from collections.abc import Sequence
from typing import Any

from ..agent import Finding

_OUTCOMES = {"failed": "traded nothing", "unmet": "did not meet every limit"}
_CAUSES = "Whole lots, few holdings, suspensions, or the limits on turnover and on a trade's size prevent it."


def record_rebalance(state: dict[str, Any], failure: str = "", unmet: Sequence[str] = ()) -> None:
    """Count a rebalance, and put its trouble at the end of the agent's status, in place of the last one's."""
    memory, status = state["portfolio"], dict(state.get("status", {}))
    memory["rebalances"] = memory.get("rebalances", 0) + 1
    text = ""
    if failure or unmet:
        kind = "failed" if failure else "unmet"
        text = f"Nothing is traded: {failure}" if failure else f"Not met: {'; '.join(unmet)}. {_CAUSES}"
        memory[kind], memory[f"last_{kind}"] = memory.get(kind, 0) + 1, text
    earlier = status.pop("portfolio", "")
    if text or earlier:
        status["text"] = f"{status.get('text', '').removesuffix(earlier).strip()} {text}".strip()
        state["status"] = status | ({"portfolio": text} if text else {})


def trouble_findings(state: dict[str, Any], caveat: str) -> list[Finding]:
    memory = state.get("portfolio", {})
    counts = {name: memory.get(name, 0) for name in ("rebalances", *_OUTCOMES)}
    sentences = [
        f'{counts[kind]:,} of {counts["rebalances"]:,} rebalances {outcome}. The last said: "{memory[f"last_{kind}"]}"'
        for kind, outcome in _OUTCOMES.items()
        if counts[kind]
    ]
    text = " ".join([caveat, *sentences]).strip()
    return [Finding("Portfolio limits", text, counts)] if text else []
