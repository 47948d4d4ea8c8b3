"""How a result shows itself in Python: as one line at a prompt, and as a table in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from .redaction import redact
from .reporting.text import escape_controls

_MAX_ROWS = 60
_MAX_LINE = 600  # characters
# Jupyter reads text between two dollar signs as a formula, except under these classes.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


class TextTable(NamedTuple):
    """A table whose cells are formatted already."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


class Displayed:
    """The base of every result. A dataclass that extends it needs `repr=False`."""

    @property
    def title(self) -> str:
        """What the result is of."""
        raise NotImplementedError

    def _headline(self) -> str:
        """Return the outcome in a few words."""
        raise NotImplementedError

    def _tables(self) -> Sequence[TextTable]:
        return []

    def remarks(self) -> list[str]:
        """Return what the reader should know beside the figures."""
        return []

    def _outcome(self) -> str:
        """Return the headline, after the `warning` of a result that has one."""
        return " ".join(filter(None, [getattr(self, "warning", None), self._headline()]))

    def __repr__(self) -> str:
        line = _printable(f"{self.title}: {self._outcome()}")
        return f"<{line if len(line) <= _MAX_LINE else line[:_MAX_LINE] + '…'}>"

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{_html(self.title)}</b>: {_html(self._outcome())}</p>"]
        parts += [_table_html(table) for table in self._tables() if table.rows]
        parts += [f"<p>{_html(remark)}</p>" for remark in self.remarks() if remark]
        return f'<div class="{_NO_FORMULAS}">{"".join(parts)}</div>'


def _table_html(table: TextTable) -> str:
    head = "".join(f"<th>{_html(heading)}</th>" for heading in table.headings)
    rows = ("".join(f"<td>{_html(cell)}</td>" for cell in row) for row in table.rows[:_MAX_ROWS])
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    more = f"<p>The first {_MAX_ROWS} of {len(table.rows):,} rows.</p>" if len(table.rows) > _MAX_ROWS else ""
    return f'<table class="dataframe"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}'


def _printable(value: object) -> str:
    return escape_controls(redact(str(value)))


def _html(value: object) -> str:
    return "" if value is None else escape(_printable(value))
