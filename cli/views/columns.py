"""A table that fits the terminal by giving up its least needed columns, so that no figure is ever cut."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from ..output import console, plain, shortened, table

_TEXT_COLUMNS = {"Account", "Symbol", "Name", "Side", "Bar", "Opened", "Closed", "Curve", "Next", "Order"}
_WRAPPED_COLUMNS = {"Remark", "Outcome", "Ended by"}
_SHORTENED_COLUMNS = ("Name", "Account")
_GAP = 2
_MIN_SHORTENED = 8
# A wrapped column is sure of only so much room, and takes more if any is left.
_MAX_WIDTHS = dict.fromkeys(_WRAPPED_COLUMNS, 12) | {"Remark": 17} | dict.fromkeys(_SHORTENED_COLUMNS, 28)


def fitted_table(
    headings: Sequence[str], rows: Iterable[Sequence[str | Text]], optional: Iterable[str] = (), indent: int = 0
) -> Table:
    """Return a table without its empty columns, narrowed by shortening names and by dropping `optional` ones.

    They are dropped in their order, and those in one item, such as "Entry, Exit", go together.
    """
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in rows]
    columns = {heading: list(column) for heading, column in zip(headings, zip(*cells, strict=True), strict=False)}
    widths = {}
    for heading, column in columns.items():
        if width := max(cell.cell_len for cell in column):
            widths[heading] = max(min(width, _MAX_WIDTHS.get(heading, width)), len(heading))

    def excess() -> int:
        return sum(widths.values()) + _GAP * (len(widths) - 1) + indent - console().width

    def shortenable() -> list[str]:
        return [heading for heading in _SHORTENED_COLUMNS if widths.get(heading, 0) > _MIN_SHORTENED]

    for group in optional:
        if excess() > sum(widths[heading] - _MIN_SHORTENED for heading in shortenable()):
            widths = {heading: width for heading, width in widths.items() if heading not in group.split(", ")}
    for heading in shortenable():
        widths[heading] -= max(min(excess(), widths[heading] - _MIN_SHORTENED), 0)
        columns[heading] = [shortened(cell.plain, widths[heading]) for cell in columns[heading]]

    result = table([], [], [])
    for heading in widths:
        is_text = heading in _TEXT_COLUMNS or heading in _WRAPPED_COLUMNS
        no_wrap = heading not in _WRAPPED_COLUMNS and (excess() <= 0 or not is_text)
        result.add_column(heading, justify="left" if is_text else "right", no_wrap=no_wrap, overflow="fold")
    for row in zip(*(columns[heading] for heading in widths), strict=True):
        result.add_row(*row)
    return result
