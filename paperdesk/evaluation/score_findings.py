"""What a result says about a file of scores: how much of it was used, and whether it holds hindsight."""

import math

import numpy as np

from ..agent import Finding
from ..errors import join_names
from ..formulas.ranks import CorrelationTarget
from ..market.panel import Panel
from ..market.scores import SCORE_FIELD, SCORE_TIME, ScoreTable
from ..market.tradability import forward_returns

_MAX_PLAUSIBLE_IC = 0.25  # well above the rank IC of any stock signal that could be traded
_MIN_T = 4  # standard errors above zero, so that a few dates or symbols raise no false alarm
_MAX_DATES = 500  # on which the IC is measured, evenly spread


def describe_use(table: ScoreTable, span: Panel) -> Finding:
    """Return a remark on the dates and symbols of a file that a replayed span used, and on those that it did not."""
    counts = (np.isfinite(span.fields[SCORE_FIELD]) & span.bars["member"]).sum(axis=1)
    dates, idle = len(np.unique(span.series[SCORE_TIME][counts > 0])), int(np.sum(counts == 0))
    usual, unknown = int(np.median(counts[counts > 0])) if dates else 0, table.unknown_symbols(span.symbols)
    text = f"{dates:,} of the file's {len(table.times):,} dates were used, usually with {usual:,} symbols each."
    if idle:
        text += (
            f" On {idle:,} of {len(span):,} bars it had no scores from the last {table.file.valid_days} days, "
            "so nothing was traded."
        )
    if unknown:
        text += f" {len(unknown):,} of its symbols {'are' if len(unknown) > 1 else 'is'} not among the replayed ones: "
        text += f"{join_names(unknown, 5)}."
    return Finding("File of scores", text, {"dates": dates, "idle_bars": idle, "unknown_symbols": unknown})


def describe_look_ahead(span: Panel, noun: str = "score") -> Finding:
    """Return the warning that scores, or weights, may hold hindsight, with their rank ICs on the bars they came."""
    times = np.nan_to_num(span.series[SCORE_TIME], nan=-1)
    is_new = np.diff(times, prepend=times[0]) != 0
    is_new[0] = times[0] >= span.clock["time"][0]
    starts = np.flatnonzero(is_new)
    ends = np.append(starts[1:], len(span))[: len(starts)]
    sample = slice(None, None, len(starts) // _MAX_DATES + 1)
    starts, ends = starts[sample], ends[sample]
    ics = {"the next bar's return": _rank_ics(span, starts, starts + 1)}
    if len(starts) and np.median(ends - starts) > 1:
        ics["the return up to their next date"] = _rank_ics(span, starts, ends)

    text = f"The {noun}s were made elsewhere, so any hindsight in them is in this result, and cannot be ruled out here."
    suspects = {target: ic for target, ic in ics.items() if _is_implausible(ic)}
    next_bar = next(iter(ics.values()))
    figures = {"next_bar_ic": float(next_bar.mean()) if len(next_bar) else None, "implausible": bool(suspects)}
    if not suspects:
        measured = f" Their rank IC with the next bar's return is {next_bar.mean():.1%}." if len(next_bar) else ""
        return Finding("Hindsight", text + measured, figures)
    target = max(suspects, key=lambda target: suspects[target].mean())
    text = (
        f"The {noun}s' rank IC with {target} is {suspects[target].mean():.0%}, which is implausibly high: they "
        f"probably look ahead, so do not believe this result. Check that a {noun} dated D uses nothing from after D's "
        "close, and that its model was not trained on these dates."
    )
    return Finding("Suspected look-ahead", text, figures)


def _rank_ics(span: Panel, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
    if not len(rows):
        return np.empty(0)
    traded = span.bars["member"][rows] & (span.bars["close"][rows] > 0)
    returns = np.where(traded, forward_returns(span, rows, later), np.nan)
    ics = CorrelationTarget(returns).spearman(span.fields[SCORE_FIELD][rows])
    return ics[np.isfinite(ics)]


def _is_implausible(ics: np.ndarray) -> bool:
    if len(ics) < 3:
        return False
    return bool(ics.mean() > max(_MAX_PLAUSIBLE_IC, _MIN_T * ics.std(ddof=1) / math.sqrt(len(ics))))
