"""Assigns each news item to the bar at whose close it was first known, in plain text and without duplicates."""

import html
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .bars import seconds_of
from .times import DAY, MINUTE

MAX_TEXT_LENGTH = 2_000  # characters
MAX_STORIES = 50  # for one symbol in one bar
_STALE_AFTER, _REWRITTEN_WITHIN, _SYNDICATED_WITHIN = 28 * DAY, 3 * DAY, 15 * MINUTE
_REWRITE = re.compile(r"(?:[【(]?(?:UPDATE|WRAPUP|RPT|REFILE|CORRECTED|更新|更正|重发) ?\d* ?[-:：)】] ?)+")
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_RUNS = re.compile(rf"([{_IDEOGRAPHS}]+)|([^\W_{_IDEOGRAPHS}]+)")
# A < or & that begins no markup. The parser would fail on some, and drop the text after others.
_STRAY = re.compile(r"<(?![/!?]?[A-Za-z][^<>]*>|!--(?s:.*?)-->)|&(?!#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z]\w+;)")


class Story(NamedTuple):
    """One news item about one symbol, in plain text."""

    symbol: str
    published: int  # seconds since 1970
    headline: str
    body: str = ""


@dataclass(frozen=True)
class News:
    """The news stories of a panel, grouped by the bar at whose close they were first known."""

    rows: Sequence[Sequence[Story]]  # for each bar, oldest first
    skipped: Mapping[str, int] = field(default_factory=dict)  # the number of items left out, by cause

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __add__(self, later: Self) -> Self:
        return replace(later, rows=[*self.rows, *later.rows])

    def about(self, symbols: Sequence[str]) -> dict[tuple[int, int], list[Story]]:
        """Return these symbols' stories by (row, index in `symbols`), leaving out the cells that have none."""
        columns = {symbol: column for column, symbol in enumerate(symbols)}
        cells = defaultdict(list)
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
    """Return the news with each item in the first bar that closes once it is both published and received."""
    rows: list[Sequence[Story]] = [()] * len(closes)
    counts = Counter(skipped)
    if items is not None:
        known = _by_time_known(items.loc[items["symbol"].isin(list(symbols))], counts)
        known = known.loc[known["known"].between(closes[0] - interval - _REWRITTEN_WITHIN, closes[-1])]
        known["row"] = np.where(known["known"] > closes[0] - interval, closes.searchsorted(known["known"]), -1)
        placed = defaultdict(list)
        for row, story in _distinct_stories(known, counts):
            placed[row].append(story)
        rows = [placed.get(row, ()) for row in range(len(closes))]
    return News(rows, dict(+counts))


def _by_time_known(items: pd.DataFrame, counts: Counter[str]) -> pd.DataFrame:
    """Return the items sorted by when they became known, less those received over 4 weeks late, added to `counts`."""
    published = seconds_of(items["time"])
    known = np.maximum(published, seconds_of(items["received_at" if "received_at" in items else "time"]))
    texts = items.reindex(columns=["symbol", "headline", "body"]).astype("str").fillna("")
    stale = known > published + _STALE_AFTER
    counts["received more than four weeks late"] += int(stale.sum())
    table = texts.assign(known=known, published=published).loc[~stale]
    return table.sort_values(["known", "published", "symbol", "headline", "body"])


def _distinct_stories(known: pd.DataFrame, counts: Counter[str]) -> Iterator[tuple[int, Story]]:
    """Yield each story with its row, and add the items that are left out to `counts`.

    An item is a duplicate if it adds no word to an earlier headline that it follows closely or is tagged as rewriting.
    """
    recent: dict[str, deque[tuple[int, int, int, frozenset[str]]]] = defaultdict(lambda: deque(maxlen=200))
    per_cell = Counter[tuple[int, str]]()
    columns = (known[name].tolist() for name in ("row", "known", "symbol", "published", "headline", "body"))
    for row, known_at, symbol, published, raw_headline, body in zip(*columns, strict=True):
        text = plain_text(raw_headline) if len(raw_headline) <= MAX_TEXT_LENGTH else ""
        tag = _REWRITE.match(text)
        headline = text[tag.end() if tag else 0 :]
        if not (words := frozenset(words_of(headline))):
            counts[f"with an empty headline, or one past {MAX_TEXT_LENGTH:,} characters"] += 1
            continue
        repeats = any(
            words <= old_words
            and known_at - old_time <= _REWRITTEN_WITHIN
            and (tag or row == old_row or abs(published - old_published) <= _SYNDICATED_WITHIN)
            for old_row, old_time, old_published, old_words in recent[symbol]
        )
        recent[symbol].append((row, known_at, published, words))
        if repeats:
            counts["repeating an earlier headline"] += 1
        elif per_cell[row, symbol] >= MAX_STORIES:
            counts[f"past {MAX_STORIES} for one symbol in one bar"] += 1
        else:
            per_cell[row, symbol] += 1
            yield row, Story(symbol, published, headline, plain_text(body[: 10 * MAX_TEXT_LENGTH])[:MAX_TEXT_LENGTH])


def plain_text(markup: object) -> str:
    text = markup if isinstance(markup, str) else ""
    if "<" in text or "&" in text:
        from bs4 import BeautifulSoup

        text = _STRAY.sub(lambda stray: html.escape(stray[0]), text.replace("<![CDATA[", "").replace("]]>", ""))
        page = BeautifulSoup(f"<p>{text}", "html.parser")
        for block in page.find_all(["p", "br", "div", "li", "td", "h1", "h2", "h3"]):
            block.insert_before(" ")
            block.insert_after(" ")
        text = page.get_text()
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """Return a text's words in lower case. In Chinese, which has no spaces, each two adjacent characters are one."""
    words = []
    for ideographs, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        words += [word] if word else [ideographs[at : at + 2] for at in range(max(len(ideographs) - 1, 1))]
    return words
