"""The words in which `status`, `why` and a replay's report describe the book."""

from typing import Any

from paperdesk.agent import Finding
from paperdesk.errors import join_names

from .network import ACTIONS
from .orders import Plan
from .state import Book, name_of


def status_of(book: Book, size: int, bars_left: int) -> dict[str, Any]:
    """Return the agent's `status`: a few sentences, and the same facts in full for the JSON."""
    held = {name_of(pair): ACTIONS[pair["side"]] for pair in book["pairs"] if pair["side"]}
    watched = [name_of(pair) for pair in book["pairs"] if not pair["misses"]]
    text = (
        f"{len(held)} of at most {size} pairs are open. It watches {len(watched)} of the {book['tested']:,} tested on "
        f"{book['date']}, and selects again in {bars_left:,} bars."
    )
    if book["retired"]:
        last = book["retired"][-1]
        text += f" It last retired {last['pair']}, on {last['date']}, as {last['reason']}."
    return {
        "text": text,
        "open": held,
        "watched": watched,
        "retired": list(book["retired"]),
        "next_selection": bars_left,
    }


def note_of(book: Book, plan: Plan, retired: list[str], has_selected: bool) -> str:
    """Return a step's note, such as "close A/B; go long C/D", or else the reason why it trades nothing."""
    pairs, phrases = book["pairs"], []
    if has_selected and (chosen := sum(not pair["misses"] for pair in pairs)):
        phrases.append(f"watch {chosen} newly chosen pairs")
    if retired:
        phrases.append(f"retire {join_names(retired)}")
    for side, verb in {0: "close", 1: "go long", -1: "go short"}.items():
        if names := [name_of(pairs[index]) for index, new_side in plan.changed.items() if new_side == side]:
            phrases.append(f"{verb} {join_names(names)}")
    if not plan.quantities:
        phrases.append(_why_no_trade(book, plan.held_back))
    return "; ".join(phrases) or "close what no pair of the book holds"


def _why_no_trade(book: Book, held_back: int) -> str:
    if held_back:
        return f"{held_back} more would pay, but the book's size, a shared leg, the money or a rule leaves no room"
    if any(pair["side"] for pair in book["pairs"]):
        return "keep the book as it is"
    if book["pairs"]:
        return "no watched pair has a gap that would pay for its costs"
    if any(retirement["age"] >= book["selected"] for retirement in book["retired"]):
        return "every pair was retired, so it stays flat until the next selection"
    if not book["tested"]:
        return "no two symbols share an industry, so it stays flat"
    return f"no pair passed selection on {book['date']}, of {book['tested']:,} tested, so it stays flat"


def finding_of(book: Book) -> Finding:
    """Return a replay's count of openings and of the open pairs that were retired."""
    early = book["closed_early"]
    reasons = ", ".join(f"{count:,} as {reason}" for reason, count in early.items())
    retired = f"open ones: {reasons}" if early else "no open one"
    text = f"It opened a pair {book['opened']:,} times, and retired {retired}."
    return Finding("The book", text, {"opened": book["opened"], "retired": dict(early)})
