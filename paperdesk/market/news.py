"""News by the bar at whose close it was first known."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .bars import seconds_of
from .text import plain_text, words_of
from .times import DAY, MINUTE

LONGEST_TEXT = 2_000  # characters
MAX_STORIES = 50  # for one symbol in one bar
_STALE_AFTER, _REWRITTEN_WITHIN, _SYNDICATED_WITHIN = 28 * DAY, 3 * DAY, 15 * MINUTE
_REWRITE = re.compile(r"(?:[【(]?(?:UPDATE|WRAPUP|RPT|REFILE|CORRECTED|更新|更正|重发) ?\d* ?[-:：)】] ?)+")


class Story(NamedTuple):
    """One item as it concerns one symbol, in plain text."""

    symbol: str
    published: int  # seconds since 1970
    headline: str
    body: str = ""


@dataclass(frozen=True)
class News:
    rows: Sequence[Sequence[Story]]  # for each bar, oldest first
    skipped: Mapping[str, int] = field(default_factory=dict)  # how many of the source's items, for each cause

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __add__(self, later: Self) -> Self:
        return replace(later, rows=[*self.rows, *later.rows])

    def about(self, symbols: Sequence[str]) -> dict[tuple[int, int], list[Story]]:
        """The stories of each row and column that has any."""
        columns, cells = {symbol: column for column, symbol in enumerate(symbols)}, defaultdict(list)
        for row, stories in enumerate(self.rows):
            for story in stories:
                if story.symbol in columns:
                    cells[row, columns[story.symbol]].append(story)
        return dict(cells)

    def describe_skipped(self) -> str:
        counts = "; ".join(f"{count:,} {cause}" for cause, count in self.skipped.items())
        return f"News items skipped: {counts}." if counts else ""


def place_news(
    items: pd.DataFrame | None, symbols: Iterable[str], closes: np.ndarray, interval: int, skipped: Mapping[str, int]
) -> News:
    """An item belongs to the first bar that closes once it has been both published and received."""
    rows: list[Sequence[Story]] = [()] * len(closes)
    counts = Counter(skipped)
    if items is not None:
        known = _known(items.loc[items["symbol"].isin(list(symbols))], counts)
        known = known.loc[known["known"].between(closes[0] - interval - _REWRITTEN_WITHIN, closes[-1])]
        known["row"] = np.where(known["known"] > closes[0] - interval, closes.searchsorted(known["known"]), -1)
        placed = defaultdict(list)
        for row, story in _fresh(known, counts):
            placed[row].append(story)
        rows = [placed.get(row, ()) for row in range(len(closes))]
    return News(rows, dict(+counts))


def _known(items: pd.DataFrame, counts: Counter[str]) -> pd.DataFrame:
    """In the order in which they became known, whatever that of the table."""
    published = seconds_of(items["time"])
    known = np.maximum(published, seconds_of(items["received_at" if "received_at" in items else "time"]))
    texts = items.reindex(columns=["symbol", "headline", "body"]).astype("str").fillna("")
    stale = known > published + _STALE_AFTER
    counts["received more than four weeks late"] += int(stale.sum())
    table = texts.assign(known=known, published=published).loc[~stale]
    return table.sort_values(["known", "published", "symbol", "headline", "body"])


def _fresh(known: pd.DataFrame, counts: Counter[str]) -> Iterator[tuple[int, Story]]:
    """Less what adds no word to an earlier headline that it follows closely, or says that it rewrites."""
    recent: dict[str, deque[tuple[int, int, int, frozenset[str]]]] = defaultdict(lambda: deque(maxlen=200))
    taken = Counter[tuple[int, str]]()
    columns = (known[name].tolist() for name in ("row", "known", "symbol", "published", "headline", "body"))
    for row, at, symbol, published, written, body in zip(*columns, strict=True):
        text = plain_text(written) if len(written) <= LONGEST_TEXT else ""
        tag = _REWRITE.match(text)
        headline = text[tag.end() if tag else 0 :]
        if not (words := frozenset(words_of(headline))):
            counts[f"with an empty headline, or one past {LONGEST_TEXT:,} characters"] += 1
            continue
        repeats = any(
            words <= its_words
            and at - its_time <= _REWRITTEN_WITHIN
            and (tag or row == its_row or abs(published - its_published) <= _SYNDICATED_WITHIN)
            for its_row, its_time, its_published, its_words in recent[symbol]
        )
        recent[symbol].append((row, at, published, words))
        if repeats:
            counts["repeating an earlier headline"] += 1
        elif taken[row, symbol] >= MAX_STORIES:
            counts[f"past {MAX_STORIES} for one symbol in one bar"] += 1
        else:
            taken[row, symbol] += 1
            yield row, Story(symbol, published, headline, plain_text(body[: 10 * LONGEST_TEXT])[:LONGEST_TEXT])
