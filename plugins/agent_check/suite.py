"""The checks themselves. Each compares another run with a plain replay."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from paperdesk.errors import describe_exception, join_names
from paperdesk.market.panel import Panel
from paperdesk.processes import call_in_subprocess

from .differences import Difference, first_difference, model_difference
from .markets import with_other_future
from .replays import AgentUnderTest, BarOutput
from .rng import unseeded_draws

NAMES = ("decides", "same seed", "future", "window", "restart", "training")
_CUTS = 4  # spread over the span, and as many again over the bars on which it trades
_CAUSES = {
    "same seed": "Seed each random draw from a parameter and `account.age`. Do not rely on the time of day, on the "
    "order of a set, or on what is kept in a class or a module.",
    "future": "It reads later bars. Look in `features` for a shift the wrong way, a centred window, a mean or scale "
    "of the whole span, or a delisting that is still to come.",
    "window": "It looks back further than its `history`, or depends on where the panel begins or ends. Raise "
    "`history`, or give a running sum or recursive average a fixed window.",
    "restart": "Keep all that it remembers in `self.state`. That and `because` hold only numbers, text, plain "
    "containers and numpy arrays.",
    "training": "Training reads beyond its span. Use only `training.panel`, and no delisting that lies after its end.",
    "training seed": "Seed each random draw from `training.seeds`, and keep timings out of the model.",
}


@dataclass(frozen=True)
class CheckResult:
    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    bar: str | None = None  # the first that differs
    cause: str | None = None  # the likely one


@dataclass(frozen=True)
class CheckSuite:
    candidate: AgentUnderTest
    panel: Panel
    rows: range
    answers: Sequence[BarOutput]  # of the plain replay
    trained_on: Panel | None  # if the check trained the model, on the bars before `rows`

    def checks(self) -> Iterator[CheckResult]:
        """Of an agent that trades. Other checks mean nothing unless its decisions repeat."""
        panel, rows, candidate = self.panel, self.rows, self.candidate
        repeated = call_in_subprocess(_replayed, candidate, panel, rows)
        rewritten = with_other_future(self.trained_on, rows.start - 1) if self.trained_on else None
        retrained = call_in_subprocess(candidate.trained, rewritten, rows.start) if rewritten else None
        trades = sum(answer.trades for answer in self.answers)
        yield CheckResult("decides", "ok", f"It asks for a trade on {trades:,} of {len(rows):,} bars.")

        changed = set[str]()
        with unseeded_draws() as unseeded:
            difference = first_difference(rows, self.answers, candidate.whole_span(panel, rows, changed))
        others = [] if difference else list(self._compared(sorted(changed)))
        difference = difference or first_difference(rows, self.answers, _awaited(repeated))
        check = self._judged("same seed", difference, "Run again", "It decides alike again, also in another process.")
        yield _doubted(check, f"It draws from {join_names(unseeded)} without a seed") if unseeded else check
        unrepeatable = "It takes decisions that repeat."
        yield from (CheckResult(name, "skipped", unrepeatable) for name in NAMES[2:5]) if difference else others
        yield self._training(retrained) if retrained else CheckResult("training", "skipped", "No model was trained.")

    def _compared(self, changed: list[str]) -> Iterator[CheckResult]:
        panel, rows, candidate = self.panel, self.rows, self.candidate
        windowed = first_difference(rows, self.answers, candidate.bar_by_bar(panel, rows))
        # A leak too rare for the usual cuts still shows in the window, which has no future at any bar.
        cuts = self._cuts(windowed)
        leaks = (self._leak_at(cut) for cut in cuts)
        leak = next(filter(None, leaks), None)
        yield self._judged(
            "future", leak, "With another future", f"Nothing changes before any of {len(cuts)} rewrites."
        )
        check = self._judged("window", windowed, "Given only its `history`", "Its `history` gives what all bars give.")
        yield (
            replace(check, cause="The window has no later bars, so mend `future` first.")
            if leak and windowed
            else check
        )

        unbroken = candidate.bar_by_bar(panel, rows) if windowed else self.answers
        restarted = first_difference(rows, unbroken, candidate.bar_by_bar(panel, rows, restarts=True))
        check = self._judged("restart", restarted, "After a restart", "A restart after every bar changes nothing.")
        yield (
            _doubted(check, f"A restart loses {join_names(f'`self.{name}`' for name in changed)}") if changed else check
        )

    def _cuts(self, suspect: Difference | None) -> list[int]:
        rows = np.array(self.rows[:-1])
        trading = rows[[answer.trades for answer in self.answers[:-1]]]
        spread = [
            part.item(len(part) // 2) for own in (rows, trading) for part in np.array_split(own, _CUTS) if len(part)
        ]
        return sorted({*spread, *([suspect.row] if suspect else [])})

    def _leak_at(self, cut: int) -> Difference | None:
        past = range(self.rows.start, cut + 1)
        answers = self.candidate.whole_span(with_other_future(self.panel, cut), self.rows)
        return first_difference(past, self.answers, islice(answers, len(past)))

    def _training(self, retrained: Future) -> CheckResult:
        model, panel, stop = self.candidate.model, self.trained_on, self.rows.start
        assert model and panel
        try:
            if not (difference := model_difference(model, retrained.result())):
                return CheckResult("training", "ok", f"Other data after {panel.label(stop - 1)} gives the same model.")
            if repeated := model_difference(model, call_in_subprocess(self.candidate.trained, panel, stop).result()):
                return CheckResult("training", "failed", f"Trained again, {repeated}.", None, _CAUSES["training seed"])
        except Exception as error:
            difference = f"it fails with {describe_exception(error).rstrip('.')}"
        detail = f"With other data after {panel.label(stop - 1)}, {difference}."
        return CheckResult("training", "failed", detail, None, _CAUSES["training"])

    def _judged(self, name: str, difference: Difference | None, how: str, all_is_well: str) -> CheckResult:
        if not difference:
            return CheckResult(name, "ok", all_is_well)
        bar = self.panel.label(difference.row)
        return CheckResult(name, "failed", f"{how}, on {bar} {difference.what}.", bar, _CAUSES[name])


def _doubted(check: CheckResult, habit: str) -> CheckResult:
    """A habit that did no harm on these bars may on others."""
    warning = CheckResult(check.name, "warning", f"{habit}, which changed no decision here.", None, _CAUSES[check.name])
    return warning if check.result == "ok" else check


def _replayed(candidate: AgentUnderTest, panel: Panel, rows: range) -> list[BarOutput]:
    return [replace(answer, features={}) for answer in candidate.whole_span(panel, rows)]


def _awaited(answers: Future) -> Iterator[BarOutput]:
    yield from answers.result()
