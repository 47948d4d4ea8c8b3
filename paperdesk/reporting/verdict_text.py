"""The three questions of a verdict with their answers in words, for the terminal and the report alike."""

from typing import Any, NamedTuple

from ..evaluation.promise import FIGURES
from ..metrics.p_values import p_value_text

CHECK_HEADINGS = ["", "Promised", "Actual"]


class Answer(NamedTuple):
    """One question of a verdict, its answer in a few words, and the sentences and table behind it."""

    question: str
    short: str
    sentences: list[str]
    is_good: bool | None = None
    rows: tuple[list[str], ...] = ()  # under CHECK_HEADINGS


def answers_of(verdict: dict[str, Any]) -> list[Answer]:
    """Return the answers in an account's verdict, which is given as its JSON."""
    needed = verdict["days_needed"]
    wait = {None: "Waiting alone will not tell.", 0: "None."}.get(needed) or f"{_rounded(needed)}."
    return [
        _skill(verdict),
        _tracking(verdict),
        Answer("How many more trading days to know?", wait, [verdict["days_needed_reason"]]),
    ]


def _skill(verdict: dict[str, Any]) -> Answer:
    sentences = [verdict["reason"]]
    if verdict["p_value_alone"] is not None and verdict["p_value_alone"] < 1:
        alone, corrected = (p_value_text(verdict[key]) for key in ("p_value_alone", "p_value"))
        among = f"Alone, {alone}. Corrected for the desk's {verdict['trials']:,} accounts, {corrected}."
        sentences.append(among if verdict["trials"] > 1 else f"However often you look, {alone}.")
    kinds = {"in_sample": "that its model was trained on", "caught_up": "that were decided late, while catching up"}
    if left_out := [f"{count:,} {kinds[kind]}" for kind, count in verdict["left_out"].items() if count]:
        sentences.append(f"Some bars are no evidence: {', and '.join(left_out)}.")
    is_skill = verdict["verdict"] == "skill"
    return Answer(
        "Is there skill?", "Yes." if is_skill else f"{verdict['verdict'].capitalize()}.", sentences, is_skill or None
    )


def _tracking(verdict: dict[str, Any]) -> Answer:
    on_track, promise = verdict["on_track"], verdict["promise"]
    sentences = [verdict["on_track_reason"], *([f"The promise is {promise['description']}."] if promise else [])]
    rows = []
    for name, check in verdict["checks"].items():
        label, pattern, _ = FIGURES[name]
        if not check["on_track"]:
            label += " (off track)" if name == "drawdown" else f" (off track, last {check['days']:,} days)"
        rows.append([label, pattern.format(check["promised"]), pattern.format(check["actual"])])
    short = {True: "Yes.", False: "No.", None: "Not known yet."}[on_track]
    return Answer("Is it doing what was promised?", short, sentences, on_track, tuple(rows))


def _rounded(days: int) -> str:
    """Return a number of days, to two digits if it is long enough to be a projection."""
    return f"{days}" if days < 100 else f"About {float(f'{days:.2g}'):,.0f}"
