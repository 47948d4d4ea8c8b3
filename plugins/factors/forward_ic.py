"""The rank IC that a model goes on to earn, which is measured once a month and shown beside that of its training."""

from statistics import mean
from typing import Any

import numpy as np

from paperdesk import Panel
from paperdesk.formulas.ranks import CorrelationTarget
from paperdesk.learning.model import Model
from paperdesk.market.tradability import tradable

from .labels import Labels
from .params import FactorsParams

_RECENT_MONTHS = 6


def rank_ics(panel: Panel, row: int, scores: np.ndarray, params: FactorsParams) -> list[float]:
    """Return the rank IC of each set of one row's scores, reading no further than the bar of their label."""
    span = panel[row : row + params.label_bars + 1]
    labels = Labels(span, np.array([0]), params, tradable(panel, np.array([row]))).over_horizon()
    target = CorrelationTarget(labels)
    return [round(target.spearman(each[None]).item(), 6) for each in scores]


def describe_ics(model: Model, seed: int | None, forward_ics: dict[str, float]) -> dict[str, Any]:
    """Return the model's ICs in training, in validation and since then, with a `text` for `status`."""
    metrics, members = model.manifest.metrics, model.select_seeds(seed)
    names = {span: f"{span} rank IC, %" for span in ("train", "validation")}
    figures = {span: mean(metrics[name][members]) / 100 for span, name in names.items() if name in metrics}
    ics = list(forward_ics.values())
    text = f"Rank IC when mined: {', '.join(f'{span} {ic:.1%}' for span, ic in figures.items())}. Forward: "
    if not ics:
        return {"text": f"{text}not known yet.", **figures, "months": 0}
    forward, recent = mean(ics), mean(ics[-_RECENT_MONTHS:])
    text += f"{forward:.1%} in {len(ics)} {'months' if len(ics) > 1 else 'month'}"
    if len(ics) > _RECENT_MONTHS:
        text += f", {recent:.1%} in the last {_RECENT_MONTHS}"
    return {"text": f"{text}.", **figures, "forward": forward, "recent": recent, "months": len(ics)}
