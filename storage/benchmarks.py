"""An account's benchmark as the ledger records it, and the account's excess over it. This needs no numpy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

from paperdesk.market.indices import BENCHMARK_DAY, BENCHMARK_LEVEL
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY
from paperdesk.market.venues import VENUES, Market
from paperdesk.metrics.excess import EXCESS_FIGURES, Excess

from .ledger import RawConnection
from .short_rate import SESSION_OPENINGS
from .tables import Account, SettingsVersion

CHOSEN_BENCHMARK = "chosen_benchmark"  # its key among an account's stored settings
TRADES_AGAINST = "trades_against_benchmark"  # the key that says whether the agent is given the benchmark's name
FOUND_KEYS = CHOSEN_BENCHMARK, TRADES_AGAINST  # start-up finds these, and no config has them
MIN_SESSIONS = 20  # with fewer, a yearly figure says nothing

_FIRST_STEP = "SELECT bar, equity, benchmark FROM step WHERE account_id = ? AND setting_id >= ? ORDER BY bar LIMIT 1"
_READING = "(SELECT value FROM reading WHERE account_id = ?1 AND reading.bar = step.bar AND series = '{}')"
_SESSION_ENDS = f"""{SESSION_OPENINGS}
    SELECT step.bar, equity, benchmark, {_READING.format(BENCHMARK_DAY)}, {_READING.format(BENCHMARK_LEVEL)}
    FROM opening CROSS JOIN step
    WHERE account_id = ?1 AND step.bar >= ?2
        AND step.bar = (SELECT max(bar) FROM step WHERE account_id = ?1 AND bar < (opening.bar / {DAY} + 1) * {DAY})
    ORDER BY step.bar
"""


class ChosenBenchmark(NamedTuple):
    """What an account's `benchmark` was found to mean. It is stored, so that `verify` needs no feed to know that."""

    kind: str  # "hold", "series" or "equal"
    name: str  # as the data spells it
    includes_dividends: bool | None = None
    total_return_series: str | None = None

    @classmethod
    def stored_in(cls, config: Mapping[str, Any]) -> Self | None:
        """Return the one among an account's stored settings, or None if they have none."""
        return cls(**config[CHOSEN_BENCHMARK]) if CHOSEN_BENCHMARK in config else None


@dataclass(frozen=True)
class RecordedExcess:
    """An account's record against its benchmark, since the config last changed that."""

    benchmark: ChosenBenchmark
    excess: Excess

    @classmethod
    def of(cls, ledger: RawConnection, account: Account, versions: Sequence[SettingsVersion], is_held: bool) -> Self:
        """Read the record from the ledger. Unless `is_held`, the benchmark is a symbol that could never be bought."""
        benchmarks = [benchmark_of(version) for version in versions]
        first = len(versions) - 1
        while first and benchmarks[first - 1][:2] == benchmarks[-1][:2]:
            first -= 1
        sessions = _sessions(ledger, account, versions[first].id, benchmarks[-1].kind) if is_held else []
        return cls(benchmarks[-1], Excess.of(sessions, VENUES[cast(Market, account.market)].days_a_year))

    @property
    def name(self) -> str:
        kind, name = self.benchmark[:2]
        return {"series": name, "equal": "equal weights"}.get(kind) or (f"hold {name}" if name else "buy and hold")

    @property
    def is_enough(self) -> bool:
        """Whether both have values on enough sessions, and on most of them, for yearly figures."""
        return len(self.excess.differences) >= max(MIN_SESSIONS, self.excess.missing_sessions)

    @property
    def has_values(self) -> bool:
        return bool(self.excess.closes)

    def summary(self) -> dict[str, Any]:
        """Return the three figures, which are None on a short record, and what is known about the benchmark."""
        return {
            **(self.excess.figures() if self.is_enough else dict.fromkeys(EXCESS_FIGURES)),
            "excess_sessions": len(self.excess.differences),
            "benchmark_kind": self.benchmark.kind,
            "benchmark_includes_dividends": self.benchmark.includes_dividends,
            "benchmark_total_return_series": self.benchmark.total_return_series,
        }


def changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Return the keys of the config, other than `model`, in which two versions of the stored settings differ."""
    keys = (key for key, value in after.items() if key != "model" and value != before.get(key))
    return list(dict.fromkeys("benchmark" if key in FOUND_KEYS else key for key in keys))


def benchmark_of(version: SettingsVersion) -> ChosenBenchmark:
    """Return the benchmark in a version of an account's settings. The default, holding all symbols, has no name."""
    config = version.config
    if symbol := config.get("benchmark"):
        return ChosenBenchmark.stored_in(config) or ChosenBenchmark("hold", canonical_symbol(symbol, config["market"]))
    return ChosenBenchmark("hold", "", includes_dividends=True)


def _sessions(ledger: RawConnection, account: Account, version_id: int, kind: str) -> list[tuple[int, float, float]]:
    """Return the (day, equity, benchmark) of the first step from a version on, and of each session's last."""
    first = ledger.execute(_FIRST_STEP, account.id, version_id)
    if not first:
        return []
    bar, equity, value = first[0]
    ends = ledger.execute(_SESSION_ENDS, account.id, bar)
    if kind == "series":  # each value counts on its own date, even if it came days later
        levels = {day: level for *_, day, level in ends if level is not None and 0 < level < math.inf}
        return [(end // DAY, equity, levels.get(end // DAY, math.nan)) for end, equity, *_ in ends]
    opening = [] if ends[0][0] == bar else [(bar // DAY, equity, value)]
    return opening + [(end // DAY, equity, value) for end, equity, value, *_ in ends]
