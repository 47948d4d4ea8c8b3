"""The sarl agent's sections of a replay report, which give the measures that its paper reports."""

import numpy as np

from paperdesk.agent import Finding
from paperdesk.market.venues import VENUES
from paperdesk.metrics.returns import sharpe_of
from paperdesk.replay import Replay

from .classifier import directional_accuracy
from .features import future_returns

_RISK_FREE = 0.02
_MIN_VOLATILITY = 1e-5  # an account with less daily volatility is in cash, and has no Sharpe ratio
_HORIZONS = {"1 week": 7, "2 weeks": 14, "1 month": 30, "3 months": 91, "6 months": 182}  # calendar days


def signal_finding(replay: Replay, labels: str) -> Finding:
    hits = directional_accuracy(replay.features["_signal_score"], future_returns(replay.panel, labels))
    if not hits:
        return Finding("Signal", "The signal had no opinion on any move in this span.")
    text = (
        f"The signal was right on {hits['accuracy']:.1%} of {hits['moves']:,} moves. Always guessing the commoner "
        f"direction scores {hits['majority']:.1%}."
    )
    return Finding("Signal", text, hits)


def news_finding(replay: Replay) -> Finding:
    news, scores = replay.panel.news, replay.features["_signal_score"]
    assert news
    cells = news.about(replay.panel.symbols)
    count = sum(map(len, cells.values()))
    text = "The model reads news, and this span has none."
    if cells:
        strongest = max(cells, key=lambda cell: abs(scores[cell]))
        story = cells[strongest][-1]
        text = (
            f"It read {count:,} stories, and leaned most ({scores[strongest]:+.2f}) on {story.symbol}'s "
            f"“{story.headline[:200]}”."
        )
    return Finding("News", f"{text} {news.describe_skipped()}".strip(), {"stories": count, "skipped": news.skipped})


def horizons(replay: Replay) -> Finding:
    """Return the final value, and the Sharpe ratio of daily excess returns, from a replay's start to each horizon."""
    days, per_year = replay.panel.clock["day"], VENUES[replay.panel.market].days_a_year
    ends = np.flatnonzero(np.diff(days, append=days[-1] + 1))
    ends = ends[ends > 0]
    values = np.concatenate([[1.0], replay.curve[ends] / replay.initial_cash])
    excess = values[1:] / values[:-1] - 1 - _RISK_FREE / per_year
    counts = {name: int((days[ends] < days[0] + n).sum()) for name, n in _HORIZONS.items() if n <= days[-1] - days[0]}
    figures = {}
    for name, count in (counts | {"all": len(excess)}).items():
        volatility = excess[:count].std(ddof=1) if count > 1 else 0.0
        sharpe = sharpe_of(excess[:count], per_year) if volatility > _MIN_VOLATILITY else 0.0
        figures[name] = {"value": float(values[count]), "sharpe": sharpe}
    listed = "; ".join(f"{name} {row['value']:.3f}, {row['sharpe']:.2f}" for name, row in figures.items())
    return Finding("Horizons", f"Final value, and Sharpe ratio over a risk-free 2%: {listed}.", figures)
