"""Reading a file of scores: a long table of date, symbol and score, or a wide one with a column for each symbol."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ..errors import InputError, join_names
from ..market.symbols import canonical_symbol
from ..market.venues import Market
from .columns import ALL_FIELDS, find_columns, match_field, plain_heading
from .infer.datetimes import Datetimes, read_datetimes
from .infer.values import as_text, decimal_mark, distinct, is_blank, read_numbers, read_text
from .raw_reader import RawReader
from .raw_table import SURPLUS, RawTable, Request
from .tables import FIXES, SURPLUS_FIX, Schema, open_table, shifted_rows

_LONG = Schema({"time": "time", "symbol": "text"})
_SCORE_HEADINGS = ("score", "scores", "pred", "prediction", "signal", "alpha", "factor", "得分", "分数", "因子值")
_UNNAMED = ("", "Unnamed: 0", "__index_level_0__")  # what pandas writes over an index without a name
_INFINITE = r"(?i)[-+]?inf(?:inity)?"


class ScoreRows(NamedTuple):
    """The scores of a file, in its own order and without the blank ones."""

    datetimes: Datetimes  # its `codes` have an entry for each score
    symbols: pd.Index  # the distinct symbols, in paperdesk's spelling
    symbol_codes: np.ndarray  # each score's position in `symbols`
    scores: np.ndarray
    lines: np.ndarray  # each score's line, or its row in a Parquet file
    line_word: str  # "line" or "row"


def read_score_file(path: Path, market: Market, column: str | None = None) -> ScoreRows:
    """Return a file's scores. `column` is their heading, for a file with several columns that could hold them."""
    top = _first_piece(path, ["symbol", "date", "time"])
    is_long = "symbol" in top.frame
    table = open_table(path, _LONG, fields=[_score_heading(top, column)]) if is_long else _open_wide(top, column)
    if (shifted := shifted_rows(table)).any():
        raise InputError(f"{table.quote(SURPLUS, table.frame.index[shifted][0])} {SURPLUS_FIX}")
    datetimes = read_datetimes(table, "time")
    _refuse_first(table, "time", np.isnat(datetimes.written)[datetimes.codes], FIXES["time"])
    mark = decimal_mark(table, table.fields.values())
    values = np.column_stack([_read_scores(table, name, mark) for name in table.fields.values()])
    rows, columns = np.nonzero(~np.isnan(values))
    if is_long:
        codes, spellings = distinct(table.column("symbol"))
        spellings = read_text(spellings)
        _refuse_first(table, "symbol", (spellings == "").to_numpy()[codes], FIXES["text"])
        spelling_codes = codes[rows]
    else:
        spelling_codes, spellings = columns, read_text(pd.Series(list(table.fields), dtype="str"))
    codes, symbols = pd.factorize(pd.Index([canonical_symbol(spelling, market) for spelling in spellings]))
    return ScoreRows(
        replace(datetimes, codes=datetimes.codes[rows]),
        pd.Index(symbols),
        codes.astype(np.int32)[spelling_codes],
        values[rows, columns],
        table.frame.index.to_numpy()[rows],
        "line" if table.dialect else "row",
    )


def _first_piece(path: Path, wanted: list[str]) -> RawTable:
    return next(RawReader(Request(path, wanted, None, None, ())).pieces(is_whole=False))


def _score_heading(top: RawTable, column: str | None) -> str:
    """Return the heading of a long table's scores: `column`, a usual name for them, or the only other heading."""
    headings = top.extra_headings
    if column and not match_field(column, headings):
        raise InputError(f"{top.path} has no column {column!r}. Set `column` to one of: {join_names(headings, 12)}.")
    usual = (heading for name in _SCORE_HEADINGS for heading in headings if plain_heading(heading) == name)
    if heading := column or next(usual, None) or (headings[0] if len(headings) == 1 else None):
        return heading
    if not headings:
        raise InputError(f"{top.path} has no column for score; its header reads: {join_names(top.header)}. Add one.")
    raise InputError(
        f"{top.path} has several columns that could hold the scores: {join_names(map(repr, headings), 12)}. "
        "Set `column` to one of them."
    )


def _open_wide(top: RawTable, column: str | None) -> RawTable:
    """Return a table whose fields are its symbols. Only the date is looked for, as a ticker may be a known heading."""
    path = top.path
    timing = [name for name in ("date", "time") if name in top.frame]
    if not timing:
        top = _first_piece(path, list(_UNNAMED))
        timing = list(find_columns(top.header, _UNNAMED, str(path)))
    is_long = column or any(plain_heading(heading) in _SCORE_HEADINGS for heading in top.header)
    if is_long or not timing or len(top.header) < 2:
        raise InputError(
            f"{path} has no column for {'symbol' if timing else 'date or symbol'}; its header reads: "
            f"{join_names(heading[:30] for heading in top.header)}. Head its columns date, symbol and score, "
            "or give it a column of dates and a column for each symbol."
        )
    # Of a "date" and a "time", the date is the one further left.
    name = min(timing, key=lambda name: find_columns(top.header, [name], str(path))[name])
    [table] = RawReader(Request(path, [name], None, None, ALL_FIELDS)).pieces(is_whole=True)
    if repeated := [heading for heading in table.extra_headings if heading not in table.fields]:
        raise InputError(f"{path}: more than one column is headed {repeated[0]!r}. Remove or rename the rest.")
    if not table.fields:
        raise InputError(f"{path} has no column for any symbol. Head each column of scores with its symbol.")
    return replace(table, frame=table.frame.rename(columns={name: "time"}))


def _read_scores(table: RawTable, name: str, mark: str) -> np.ndarray:
    """Return a column's numbers, with NaN for a blank or infinite one. Raise InputError for any other text."""
    column = table.column(name)
    scores = read_numbers(column, mark)
    if not is_numeric_dtype(column) and (is_missing := np.isnan(scores)).any():
        missing = as_text(column.loc[is_missing])
        missing = missing.loc[missing != ""]
        if len(missing):
            for line in missing.index[~is_blank(missing) & ~missing.str.fullmatch(_INFINITE).to_numpy()]:
                labelled = replace(table, labels={name: name.partition(" ")[2]})
                raise InputError(f"{labelled.quote(name, line)} {FIXES['number']}")
    return scores


def _refuse_first(table: RawTable, name: str, is_faulty: np.ndarray, fault: str) -> None:
    if is_faulty.any():
        raise InputError(f"{table.quote(name, table.frame.index[is_faulty.argmax()])} {fault}")
