"""The files that `evaluate` and `tune` write."""

from pathlib import Path

import pandas as pd

from ..evaluation.results import FORMATS, MARKET, Evaluation
from .charts import equity_chart, monthly_returns, monthly_table
from .html import drawn, grid, heading, paragraphs, write_page


def write_evaluation_report(
    evaluation: Evaluation, folder: Path, remarks: list[str] | None = None, trials: pd.DataFrame | None = None
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    parts = [heading(evaluation.sentence)]
    if evaluation.outcomes:
        evaluation.returns.to_csv(folder / "returns.csv", float_format="%.10g")
        growth, name = (evaluation.returns + 1).cumprod(), evaluation.subject.name
        curves = {column: pd.Series(growth[column]) for column in dict.fromkeys([name, MARKET, *growth.columns])}
        chart = equity_chart(curves, "from 1")
        for first in evaluation.folds["first"].iloc[1:]:
            chart.add_vline(str(first), line={"width": 1, "dash": "dot", "color": "#9aa5b1"})
        headings, folds = evaluation.fold_figures()
        parts += [
            grid(pd.DataFrame(evaluation.figures(), columns=["", *(label for label, _ in FORMATS.values())])),
            paragraphs(evaluation.remarks() + (remarks or [])),
            drawn(chart),
            heading("Folds"),
            grid(pd.DataFrame(folds, columns=headings)),
            heading("Monthly returns"),
            monthly_table(monthly_returns(curves[name], 1.0)),
        ]
    if trials is not None and len(trials):
        ranked = trials.sort_values(["state", "score"], ascending=[True, False]).round({"score": 2}).reset_index()
        parts += [heading("The search"), grid(ranked.astype(object).fillna(""))]
    write_page(folder / "report.html", evaluation.title, *parts)
