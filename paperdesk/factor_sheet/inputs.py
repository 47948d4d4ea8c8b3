"""Loads what some formulas read, and parses each of them, so that one which cannot be scored stops no other."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..agent import DataNeeds
from ..errors import InputError
from ..files.columns import match_field
from ..files.dataset import read_dataset
from ..formulas.engine import features_of, require_features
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
    table = history.series_table()
    series = list(table["series"].unique())

    def outcome(entry: Entry, fields: Sequence[str] | None) -> Outcome:
        try:
            return parse(entry.text, fields, options.dialect, series, options.benchmark)
        except InputError as error:
            return error

    drafts = [outcome(entry, None) for entry in entries]
    read = {name for draft in drafts if isinstance(draft, Formula) for name in draft.features}
    needs = needs._replace(series=tuple(dict.fromkeys([*needs.series, *sorted(read.intersection(series))])))
    names = sorted({name for entry in entries for name in possible_fields(entry.text)})
    panel, unreadable = _load(history, needs, [*names, *SIZE_FIELDS])

    outcomes = [outcome(entry, list(panel.fields)) for entry in entries]
    if any(isinstance(each, InputError) for each in outcomes):
        # An error that knows all of the data's columns can name the one that was meant.
        headings = _headings(history, panel)
        for place, entry in enumerate(entries):
            if isinstance(outcomes[place], InputError) and isinstance(error := outcome(entry, headings), InputError):
                outcomes[place] = error
    features = features_of(panel)
    for place, entry in enumerate(entries):
        if faulty := possible_fields(entry.text) & unreadable.keys():
            outcomes[place] = unreadable[min(faulty)]
        elif isinstance(formula := outcomes[place], Formula):
            try:
                require_features([formula], features, "Add that, or write the formula without it.")
            except InputError as error:  # a line's number says which formula it is, and more briefly
                outcomes[place] = InputError(str(error).replace(str(formula), "it", 1)) if entry.line else error
    return panel, outcomes


def _load(history: History, needs: DataNeeds, names: Collection[str]) -> tuple[Panel, dict[str, InputError]]:
    """Return the panel with those of the named fields that the data has, and the fault of each unreadable one."""
    with suppress(InputError):
        return history.panel(*needs.with_optional(list(names))), {}
    headings = _headings(history, replace(history).panel(*needs))  # this raises the fault again if no field is to blame
    faults = {}
    for name in names:
        try:
            if match_field(name, headings):
                replace(history).panel(fields=[name])  # a copy of the history, which keeps no panel
        except InputError as error:
            faults[name] = error
    if sizes := faults.keys() & SIZE_FIELDS:  # without them, sizes would silently be traded values
        raise faults[min(sizes)]
    return history.panel(*needs.with_optional([name for name in names if name not in faults])), faults


def _headings(history: History, panel: Panel) -> list[str]:
    """Return the headings of all the data's own columns."""
    # Headings are gathered only when some field is asked for, and any name will do.
    return list(read_dataset(history.path, history.market, panel.symbols[:1], fields=["close"]).extra_headings)
