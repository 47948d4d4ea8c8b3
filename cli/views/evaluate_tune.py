"""The screens of `evaluate` and `tune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.evaluation.results import TABLE_METRICS, Evaluation

from ..output import plain, table

if TYPE_CHECKING:
    from paperdesk.evaluation.tuning import Tuning

_STYLES = {"skill": "bold green", "no evidence": "bold", "too little data": "bold yellow"}


def render_evaluation(evaluation: Evaluation, out: Path | None, more_remarks: Sequence[str] = ()) -> RenderableType:
    parts: list[RenderableType] = [plain(evaluation.title, "bold"), Text()]
    if evaluation.fold_results:
        parts += [table([""], [label for label, _ in TABLE_METRICS.values()], evaluation.figures()), Text()]
        if len(evaluation.fold_results) > 1:
            headings, rows = evaluation.fold_figures()
            parts += [table(headings[:2], headings[2:], rows), Text()]
        written = [f"Wrote report.html and returns.csv to {out}."] if out else []
        parts += [*map(plain, [*evaluation.remarks(), *more_remarks, *written]), Text()]
    return Group(*parts, plain(evaluation.sentence, _STYLES[evaluation.verdict]))


def render_tuning(tuning: "Tuning") -> RenderableType:
    saved = [f"Saved its model to {tuning.model}."] if tuning.model else []
    return render_evaluation(tuning.evaluation, tuning.folder, tuning.remarks() + saved)
