"""Loads what some formulas read, and parses each of them, so that one which cannot be scored stops no other."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..agent import DataNeeds
from ..errors import InputError
from ..files.columns import match_field
from ..formulas.features import features_of, require_features
from ..formulas.language import Formula
from ..formulas.parser import parse, possible_fields
from ..history import History
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from .formula_file import Entry

Outcome = Formula | InputError


class ParserOptions(NamedTuple):
    """The user's choices that a formula's meaning may depend on."""

    dialect: str | None = None
    benchmark: str | None = None


def load_and_parse(
    history: History, entries: Sequence[Entry], options: ParserOptions, needs: DataNeeds
) -> tuple[Panel, list[Outcome]]:
    """Return a panel with `needs` and all that the entries read, and each entry's formula or else its error."""
    series = list(history.series_table()["series"].unique())

    def parsed(entry: Entry, fields: Sequence[str] | None) -> Outcome:
        try:
            return parse(entry.text, fields, options.dialect, series, options.benchmark)
        except InputError as error:
            return error

    drafts = (parsed(entry, None) for entry in entries)
    read = {name for draft in drafts if isinstance(draft, Formula) for name in draft.features}
    names = read.intersection(series).union(*(possible_fields(entry.text) for entry in entries))
    panel, faults = _load(history, needs.with_optional(SIZE_FIELDS), sorted(names))
    features, headings = features_of(panel), [name for name in panel.offered if name not in series]

    def checked(entry: Entry) -> Outcome:
        if faulty := possible_fields(entry.text) & faults.keys():
            return faults[min(faulty)]
        formula = parsed(entry, list(panel.fields))
        if isinstance(formula, InputError):
            # An error that knows all of the data's columns can name the one that was meant.
            return error if isinstance(error := parsed(entry, headings), InputError) else formula
        try:
            require_features([formula], features, "Add that, or write the formula without it.")
        except InputError as error:  # a line's number says which formula it is, and more briefly
            return InputError(str(error).replace(str(formula), "it", 1)) if entry.line else error
        return formula

    return panel, list(map(checked, entries))


def _load(history: History, needs: DataNeeds, names: Sequence[str]) -> tuple[Panel, dict[str, InputError]]:
    """Return the panel with those of the named fields that the data has, and the fault of each unreadable one."""
    with suppress(InputError):
        return history.panel(*needs.with_optional(names)), {}
    # These trials use copies of the history, so that their panels are not kept.
    offered = replace(history).panel(*needs).offered  # this raises the fault again if none of the names is to blame
    faults = {}
    for name in names:
        try:
            if match_field(name, offered):
                replace(history).panel(optional_fields=[name])
        except InputError as error:
            faults[name] = error
    return history.panel(*needs.with_optional([name for name in names if name not in faults])), faults
