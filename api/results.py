"""The results of commands that report more than one table: checks, datasets and comparisons."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from paperdesk.display import Displayed, TextTable
from paperdesk.errors import join_names
from paperdesk.reporting.text import describe_inconsistencies, price

from .tables import table_of

_MAX_LISTED = 10


class Report(Displayed, Mapping[str, Any]):
    """What a command prints with --json. Each of its keys is an attribute too."""

    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = summary

    def summary(self) -> dict[str, Any]:
        return self._summary

    def __getitem__(self, key: str) -> Any:
        return self._summary[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._summary)

    def __len__(self) -> int:
        return len(self._summary)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._summary:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._summary[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._summary]

    def __bool__(self) -> bool:
        """Return False for a check that failed, so that `assert api.check(...)` means what it seems to."""
        return self._summary.get("ok", True)


class Checks(Report):
    """The outcome of `check` or `doctor`: `ok`, and each check's result."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each check, by its name, with its `result` and `detail`."""
        return table_of(self["checks"]).set_index("name")

    @property
    def title(self) -> str:
        return f"The checks of {self['agent']} on {self['data']}" if "agent" in self else "The checks of the desk"

    def _headline(self) -> str:
        counts = Counter(check["result"] for check in self["checks"])
        if failed := [check["name"] for check in self["checks"] if check["result"] == "failed"]:
            return f"failed ({join_names(failed)})"
        return f"passed ({', '.join(f'{count} {result}' for result, count in counts.items())})"

    def _tables(self) -> list[TextTable]:
        rows = [
            [each["name"], each["result"], f"{each['detail']} {each.get('cause') or ''}"] for each in self["checks"]
        ]
        return [TextTable(["Check", "Result", "Detail"], rows)]


class Dataset(Report):
    """What `data show` says of a dataset."""

    @property
    def title(self) -> str:
        return f"{self['rows']:,} bars of {self['interval']}"

    def _headline(self) -> str:
        span = f", {self['first']['time']} to {self['last']['time']}" if self["rows"] else ""
        return f"{join_names(self['symbols'], 5)}{span}; defective rows: {len(self['defects']):,}"

    def _tables(self) -> list[TextTable]:
        prices = ("open", "high", "low", "close")
        ends = filter(None, (self["first"], self["last"]))
        bars = [[bar["symbol"], bar["time"], *(price(bar[name]) for name in prices)] for bar in ends]
        return [TextTable(["Symbol", "First and last", *map(str.capitalize, prices)], bars), _assumptions(self)]

    def remarks(self) -> list[str]:
        return self["defects"][:_MAX_LISTED] + describe_inconsistencies(self["inconsistencies"], _MAX_LISTED)


class Addition(Report):
    """What `data import` or `data fetch` added to the dataset `out`."""

    @property
    def title(self) -> str:
        return str(self["out"])

    def _headline(self) -> str:
        remarks = f"; see its {len(self.remarks()):,} remarks()" if self.remarks() else ""
        return f"added {self['added']:,} bars of {self['interval']}, and has {join_names(self['symbols'], 5)}{remarks}"

    def _tables(self) -> list[TextTable]:
        return [_assumptions(self)]

    def remarks(self) -> list[str]:
        remarks = [f"Until this is corrected, the data will be refused: {each}" for each in self.get("refusals", ())]
        if self.get("differing"):
            remarks.append(
                f"{self['differing']:,} bars differ from the dataset's, which stay. replace=True takes them."
            )
        remarks += [f"Skipped: {defect}" for defect in self.get("defects", ())[:_MAX_LISTED]]
        return remarks + self.get("notes", []) + describe_inconsistencies(self.get("inconsistencies", ()), _MAX_LISTED)


def _assumptions(report: Report) -> TextTable:
    rows = [
        [file, hint, assumption["value"], assumption["because"]]
        for file, by_hint in report.get("assumed", {}).items()
        for hint, assumption in by_hint.items()
    ]
    return TextTable(["File", "Hint", "Assumed", "Because"], rows)


class Comparison(Report):
    """The outcome of `compare`: who is `ahead`, and the `verdict` and `p_value` on whether that is luck."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each of the two, by its name."""
        return table_of([self["a"], self["b"]]).set_index("name")

    @property
    def title(self) -> str:
        return f"{self['a']['name']} and {self['b']['name']}, {self['first']} to {self['last']}"

    def _headline(self) -> str:
        if self["p_value"] is None:
            return f"{self['verdict']}; more trading days needed: {self['days_needed']:,}"
        return f"{self['ahead'] or 'neither'} is ahead, {self['verdict']} (p = {self['p_value']:.3f})"

    def _tables(self) -> list[TextTable]:
        returns = ("total_return", "market_return", "edge")
        rows = [
            [side["name"], *(f"{side[key]:+,.2%}" for key in returns), f"{side['max_drawdown']:.1%}", side["fills"]]
            for side in (self["a"], self["b"])
        ]
        return [TextTable(["", "Return", "Market", "Beyond it", "Drawdown", "Fills"], rows)]
