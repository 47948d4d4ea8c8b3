"""The source's measures, for the report on a replay."""

import numpy as np

from paperdesk.agent import Finding
from paperdesk.market.venues import VENUES
from paperdesk.metrics.returns import sharpe_of
from paperdesk.replay import Replay

from .inputs import next_moves
from .signals.contract import accuracy_of

_RISK_FREE = 0.02
_IDLE = 1e-5  # an account whose days differ by less is in cash, and has no Sharpe ratio
_HORIZONS = {"1 week": 7, "2 weeks": 14, "1 month": 30, "3 months": 91, "6 months": 182}  # calendar days


def judge_signal(replay: Replay, labels: str) -> Finding:
    hits = accuracy_of(replay.features["_lean"], next_moves(replay.panel, labels))
    if not hits:
        return Finding("Signal", "The signal had no opinion on any move in this span.")
    text = (
        f"The signal was right on {hits['accuracy']:.1%} of {hits['moves']:,} moves. Always guessing the commoner "
        f"direction scores {hits['majority']:.1%}."
    )
    return Finding("Signal", text, hits)


def describe_news(replay: Replay) -> Finding:
    news, leans = replay.panel.news, replay.features["_lean"]
    assert news
    cells = news.about(replay.panel.symbols)
    count = sum(map(len, cells.values()))
    text = "The model reads news, and this span has none."
    if cells:
        strongest = max(cells, key=lambda cell: abs(leans[cell]))
        story = cells[strongest][-1]
        text = (
            f"It read {count:,} stories, and leaned most ({leans[strongest]:+.2f}) on {story.symbol}'s "
            f"“{story.headline[:200]}”."
        )
    return Finding("News", f"{text} {news.describe_skipped()}".strip(), {"stories": count, "skipped": news.skipped})


def horizons(replay: Replay) -> Finding:
    """The final value, and the Sharpe ratio of daily excess returns, from the start to each horizon."""
    days, a_year = replay.panel.clock["day"], VENUES[replay.panel.market].days_a_year
    ends = np.flatnonzero(np.diff(days, append=days[-1] + 1))
    values = np.concatenate([[1.0], replay.curve[ends[ends > 0]] / replay.initial_cash])
    elapsed, excess = days[ends[ends > 0]] - days[0], values[1:] / values[:-1] - 1 - _RISK_FREE / a_year
    counts = {name: int((elapsed < span).sum()) for name, span in _HORIZONS.items() if span <= days[-1] - days[0]}
    figures = {}
    for name, count in (counts | {"all": len(excess)}).items():
        spread = excess[:count].std(ddof=1) if count > 1 else 0.0
        sharpe = sharpe_of(excess[:count], a_year) if spread > _IDLE else 0.0
        figures[name] = {"value": float(values[count]), "sharpe": sharpe}
    listed = "; ".join(f"{name} {each['value']:.3f}, {each['sharpe']:.2f}" for name, each in figures.items())
    return Finding("Horizons", f"Final value, and Sharpe ratio over a risk-free 2%: {listed}.", figures)
