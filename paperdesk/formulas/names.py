"""What a name stands for when it is not called: a feature, a column of the user's, a series or a shorthand."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from ..errors import join_names
from ..files.columns import match_field
from .dialects import ANY, GTJA, QLIB, SPELLINGS, WORLDQUANT
from .language import FEATURES, OPERATORS, PAPER_FEATURES, PAPER_OPERATORS, Formula
from .rewriting import INDUSTRY, SEQUENCE, Unreadable
from .source import bare_name

# These never name a column of the user's. Any other name does, if the data has such a column.
RESERVED = frozenset(name.lower() for name in (*PAPER_FEATURES, *PAPER_OPERATORS))
RETURNS = "close / Ref(close, 1) - 1"

_ADV = re.compile(r"adv([0-9]{1,9})")
_GROUPS = ("sector", "industry", "subindustry")
_BENCHMARK_CLOSE = ("benchmark_close", "banchmarkindexclose", "benchmarkindexclose")
_BENCHMARK_OPEN = ("benchmark_open", "banchmarkindexopen", "benchmarkindexopen")
_GTJA_SHORTHANDS = {
    "dtm": "open <= Ref(open, 1) ? 0 : Greater(high - open, open - Ref(open, 1))",
    "dbm": "open >= Ref(open, 1) ? 0 : Greater(open - low, open - Ref(open, 1))",
    "tr": "Greater(Greater(high - low, Abs(high - Ref(close, 1))), Abs(low - Ref(close, 1)))",
    "hd": "high - Ref(high, 1)",
    "ld": "Ref(low, 1) - low",
}
_GTJA_NAMES = frozenset({*_GTJA_SHORTHANDS, "ret", "sequence", *_BENCHMARK_CLOSE[1:], *_BENCHMARK_OPEN[1:]})
_UNAVAILABLE = {
    "self": "SELF, the formula's own last value, depends on where the data begins. Use SMA or Product over a window.",
    "factor": "there is no adjustment factor, since prices and volume are adjusted already. Leave it out.",
    **{
        name: f"the data has no series {name.upper()}, a return of Fama and French's. Add it to the table `series`."
        for name in ("mkt", "smb", "hml")
    },
}
_OPERATOR_HINTS = {
    "neutralize": "IndNeutralize(x) takes out each industry's mean, and `factor --neutral` can take out size too.",
    **dict.fromkeys(["csrank", "cs_rank"], "Rank(x) ranks across stocks."),
    **dict.fromkeys(["cszscore", "cs_zscore"], "ZScore(x) standardises across stocks."),
    "adv": "Write the average volume with its window in the name, like adv20.",
    "dema": "Write the double exponential average as 2 * EMA(x, d) - EMA(EMA(x, d), d).",
    "log10": "Write Log(x) / Log(10).",
    "log2": "Write Log(x) / Log(2).",
    "rolling": "Write the statistic itself, like Mean($close, 20).",
    "tresample": "Import the data with the length of bar that you want.",
    **dict.fromkeys(["p", "pref"], "Read fundamentals by their names in the table `fields`, like $roe."),
}

_EXAMPLES = {  # of the operators whose arguments are not just any values
    "sma": "SMA(close, 13, 2)",
    "count": "COUNT(close > open, 20)",
    "sumif": "SUMIF(volume, 20, close > open)",
    **dict.fromkeys(["if", "if_else"], "If(close > open, volume, 0)"),
    "sequence": "REGBETA(close, SEQUENCE(20))",
    "filter": "REGBETA(FILTER(low, close > open), FILTER(high, close > open), 20)",
    "changeinstrument": "ChangeInstrument('CSI300', $close)",
    "mask": "Mask($close, 'CSI300')",
}


class Names:
    """The names that a formula may read. With `fields` of None, any unknown name is taken for a column."""

    def __init__(self, fields: Sequence[str] | None, series: Sequence[str], benchmark: str | None) -> None:
        self._is_open = fields is None
        self._fields, self._series, self._benchmark = list(fields or ()), list(series), benchmark

    def dialects(self, token: str) -> frozenset[str]:
        """Return the dialects that have this name."""
        if token[0] == "$":
            return QLIB
        name = token.lower()
        if name in _GTJA_NAMES:
            return ANY if self._in_data(token) else GTJA
        if name.startswith("indclass.") or (_ADV.fullmatch(name) and not self._in_data(token)):
            return WORLDQUANT
        return ANY

    def read(self, token: str) -> Formula | str:
        """Return what a name stands for, as a formula or as the text of one. Raise Unreadable if it is unknown."""
        typed = bare_name(token)
        name = typed.lower()
        if name in PAPER_FEATURES:
            return Formula(name)
        if name not in RESERVED and (column := self._in_data(typed)):
            return Formula(column)
        if name in FEATURES:
            return Formula(name)
        if (shorthand := self._shorthand(token.lower() if name == "change" else name)) is not None:
            return shorthand
        if self._is_open and name not in RESERVED and (token[0] in "\"'" or "." not in name):
            return Formula(typed)
        raise Unreadable(self._describe_unknown(typed))

    def _in_data(self, typed: str) -> str | None:
        if not (self._fields or self._series):
            return None
        return match_field(typed, self._fields) or match_field(typed, self._series)

    def _shorthand(self, name: str) -> Formula | str | None:
        if name in ("ret", "$change"):
            return RETURNS if "returns" in self._fields else Formula("returns")
        if (adv := _ADV.fullmatch(name)) and int(adv[1]):
            return Formula("Mean", (Formula("volume"),), int(adv[1]))
        if name == "sequence":
            return Formula(SEQUENCE)
        if name.removeprefix("indclass.") in _GROUPS:
            return Formula(INDUSTRY)
        if name in _BENCHMARK_CLOSE:
            return Formula(self._in_data("benchmark_close") or self._benchmark_series(""))
        if name in _BENCHMARK_OPEN:
            return Formula(self._in_data("benchmark_open") or self._benchmark_series("_open"))
        return _GTJA_SHORTHANDS.get(name)

    def _benchmark_series(self, suffix: str) -> str:
        choices = f" The data's series are {join_names(self._series)}." if self._series else ""
        if not self._benchmark:
            raise Unreadable(f"this reads an index, and none is named. Name its series with --benchmark.{choices}")
        wanted = self._benchmark + suffix
        if series := match_field(wanted, self._series):
            return series
        if self._is_open:
            return wanted
        if suffix:
            raise Unreadable(f"the data lacks the index's opens. Add them to the table `series` as {wanted!r}.")
        raise Unreadable(f"the benchmark {wanted!r} is not a series of the data. Name one with --benchmark.{choices}")

    def _describe_unknown(self, typed: str) -> str:
        name = typed.lower()
        if name in SPELLINGS:
            return f"{SPELLINGS[name].name} is an operator. Write {usage(name)}."
        if name in _UNAVAILABLE:
            return _UNAVAILABLE[name]
        meant = _mistyped(typed, [*FEATURES, *self._fields, *self._series])
        fix = f"Did you mean {meant!r}?" if meant else f"Use {', '.join(FEATURES)}, or add such a column to the data."
        fields = f" The data's own columns are {join_names(self._fields)}." if self._fields else ""
        series = f" Its series are {join_names(self._series)}." if self._series and not meant else ""
        return f"there is no feature {typed[:80]!r}. {fix}{fields}{series}"


def is_built_in(name: str) -> bool:
    """Return whether a name means something in a formula where the data has no such column."""
    try:
        return name.lower() in FEATURES or Names(None, (), "index").read(name) != Formula(name)
    except Unreadable:
        return False


def describe_unknown_operator(typed: str) -> str:
    meant = _mistyped(typed, [operator.name for operator in SPELLINGS.values()])
    fix = f"Did you mean {meant!r}?" if meant else f"Choose from {', '.join(sorted(OPERATORS))}."
    return f"there is no operator {typed[:80]!r}. {_OPERATOR_HINTS.get(typed.lower(), fix)}"


def usage(spelling: str) -> str:
    """Return an example of a call to the operator with this name in lower case."""
    operator = SPELLINGS[spelling]
    if spelling in _EXAMPLES:
        return _EXAMPLES[spelling]
    operands = iter(["close", "volume", "open"])
    examples = [{"d": "20", "n": "0.8"}.get(kind) or next(operands) for kind in operator.forms[0].kinds]
    return f"{operator.name}({', '.join(examples)})"


def _mistyped(typed: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a name is a typo of, if there is one.

    Names that are merely alike, such as DEMA and EMA or ts_mad and ts_max, mean different things. So a typo keeps the
    first letter and the digits, and changes a letter only in a long name.
    """
    typed = typed[:80].lower()

    def likeness(choice: str) -> float:
        choice = choice.lower()
        if choice[:1] != typed[:1] or re.sub(r"\D", "", choice) != re.sub(r"\D", "", typed):
            return 0
        if sorted(choice) == sorted(typed):
            return 1
        if len(choice) == len(typed) and len(typed.removeprefix("ts").lstrip("_")) < 5:
            return 0
        return SequenceMatcher(None, typed, choice).ratio()

    nearest = max(choices, key=likeness)
    return nearest if likeness(nearest) >= 0.8 else None
