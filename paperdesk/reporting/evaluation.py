"""The report page and CSV file that `evaluate` and `tune` write."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ..metrics.returns import monthly_returns
from .charts import equity_chart, monthly_table
from .html import BENCHMARK_COLOUR, chart_html, heading, paragraphs, table_html, text_table_html, write_page

if TYPE_CHECKING:
    from ..evaluation.results import Evaluation


def write_evaluation_report(
    evaluation: "Evaluation", folder: Path, remarks: list[str] | None = None, trials: pd.DataFrame | None = None
) -> None:
    """Write an evaluation's returns.csv and report.html to the folder. `tune` adds its `remarks` and `trials`."""
    from ..evaluation.results import MARKET, TABLE_METRICS  # its significance tests are slow to import

    folder.mkdir(parents=True, exist_ok=True)
    parts = [heading(evaluation.sentence)]
    if evaluation.fold_results:
        evaluation.returns.to_csv(folder / "returns.csv", float_format="%.10g")
        growth = (evaluation.returns + 1).cumprod()
        name = evaluation.spec.name
        curves = {column: pd.Series(growth[column]) for column in dict.fromkeys([name, MARKET, *growth.columns])}
        chart = equity_chart(curves, "from 1")
        for first in evaluation.folds["first"].iloc[1:]:
            chart.add_vline(str(first), line={"width": 1, "dash": "dot", "color": BENCHMARK_COLOUR})
        parts += [
            text_table_html(["", *(metric.label for metric in TABLE_METRICS.values())], evaluation.figures()),
            paragraphs(evaluation.remarks() + (remarks or [])),
            chart_html(chart),
            heading("Folds"),
            text_table_html(*evaluation.fold_figures()),
            heading("Monthly returns"),
            monthly_table(monthly_returns(curves[name], 1.0)),
        ]
    if trials is not None and len(trials):
        ranked = trials.sort_values(["state", "score"], ascending=[True, False]).round({"score": 2}).reset_index()
        parts += [heading("The search"), table_html(ranked.astype(object).fillna(""))]
    write_page(folder / "report.html", evaluation.title, *parts)
