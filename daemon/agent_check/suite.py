"""The checks of `paperdesk check`. Each runs the agent in another way, and compares that with a plain replay."""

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
_CUTS = 4  # the future is rewritten after this many bars of the span, and after as many on which the agent trades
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
    """The outcome of one check, with the first bar that differs and the likely cause if it failed."""

    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    bar: str | None = None
    cause: str | None = None


@dataclass(frozen=True)
class CheckSuite:
    """Checks that an agent's decisions repeat, ignore the future, need only its window, and survive restarts."""

    agent: AgentUnderTest
    panel: Panel
    rows: range
    outputs: Sequence[BarOutput]  # of the plain replay
    trained_on: Panel | None  # if the check trained the model, on the bars before `rows`

    def checks(self) -> Iterator[CheckResult]:
        """Yield the result of each check, for an agent that trades. Some are skipped if its decisions do not repeat."""
        panel, rows, agent = self.panel, self.rows, self.agent
        repeated = call_in_subprocess(_replayed, agent, panel, rows)
        retrained = None
        if self.trained_on:
            rewritten = with_other_future(self.trained_on, rows.start - 1)
            retrained = call_in_subprocess(agent.trained, rewritten, rows.start)
        trades = sum(output.trades for output in self.outputs)
        yield CheckResult("decides", "ok", f"It asks for a trade on {trades:,} of {len(rows):,} bars.")

        changed = set[str]()
        with unseeded_draws() as unseeded:
            difference = first_difference(rows, self.outputs, agent.whole_span(panel, rows, changed))
        others = [] if difference else list(self._comparison_checks(sorted(changed)))
        difference = difference or first_difference(rows, self.outputs, _awaited(repeated))
        check = self._result("same seed", difference, "Run again", "It decides alike again, also in another process.")
        yield _warn_if_ok(check, f"It draws from {join_names(unseeded)} without a seed") if unseeded else check
        if difference:
            others = [CheckResult(name, "skipped", "It takes decisions that repeat.") for name in NAMES[2:5]]
        yield from others
        if retrained:
            yield self._training_check(retrained)
        else:
            yield CheckResult("training", "skipped", "No model was trained.")

    def _comparison_checks(self, changed: list[str]) -> Iterator[CheckResult]:
        """Yield the results of the checks `future`, `window` and `restart`."""
        panel, rows, agent = self.panel, self.rows, self.agent
        windowed = first_difference(rows, self.outputs, agent.bar_by_bar(panel, rows))
        # A leak too rare for the usual cuts still shows in the window, which has no future at any bar.
        cuts = self._cuts(windowed)
        leaks = (self._leak_at(cut) for cut in cuts)
        leak = next(filter(None, leaks), None)
        yield self._result(
            "future", leak, "With another future", f"Nothing changes before any of {len(cuts)} rewrites."
        )
        check = self._result("window", windowed, "Given only its `history`", "Its `history` gives what all bars give.")
        if leak and windowed:
            check = replace(check, cause="The window has no later bars, so mend `future` first.")
        yield check

        unbroken = agent.bar_by_bar(panel, rows) if windowed else self.outputs
        restarted = first_difference(rows, unbroken, agent.bar_by_bar(panel, rows, restarts=True))
        check = self._result("restart", restarted, "After a restart", "A restart after every bar changes nothing.")
        if changed:
            check = _warn_if_ok(check, f"A restart loses {join_names(f'`self.{name}`' for name in changed)}")
        yield check

    def _cuts(self, suspect: Difference | None) -> list[int]:
        """Return the rows after which to rewrite the future: evenly spread ones, and that of a `suspect` difference."""
        rows = np.array(self.rows[:-1])
        trading = rows[[output.trades for output in self.outputs[:-1]]]
        parts = [*np.array_split(rows, _CUTS), *np.array_split(trading, _CUTS)]
        cuts = {part.item(len(part) // 2) for part in parts if len(part)}
        if suspect:
            cuts.add(suspect.row)
        return sorted(cuts)

    def _leak_at(self, cut: int) -> Difference | None:
        past = range(self.rows.start, cut + 1)
        outputs = self.agent.whole_span(with_other_future(self.panel, cut), self.rows)
        return first_difference(past, self.outputs, islice(outputs, len(past)))

    def _training_check(self, retrained: Future) -> CheckResult:
        model = self.agent.model
        panel = self.trained_on
        stop = self.rows.start
        assert model and panel
        try:
            if not (difference := model_difference(model, retrained.result())):
                return CheckResult("training", "ok", f"Other data after {panel.label(stop - 1)} gives the same model.")
            if repeated := model_difference(model, call_in_subprocess(self.agent.trained, panel, stop).result()):
                return CheckResult("training", "failed", f"Trained again, {repeated}.", None, _CAUSES["training seed"])
        except Exception as error:
            difference = f"it fails with {describe_exception(error).rstrip('.')}"
        detail = f"With other data after {panel.label(stop - 1)}, {difference}."
        return CheckResult("training", "failed", detail, None, _CAUSES["training"])

    def _result(self, name: str, difference: Difference | None, how: str, ok_detail: str) -> CheckResult:
        if not difference:
            return CheckResult(name, "ok", ok_detail)
        bar = self.panel.label(difference.row)
        return CheckResult(name, "failed", f"{how}, on {bar} {difference.what}.", bar, _CAUSES[name])


def _warn_if_ok(check: CheckResult, habit: str) -> CheckResult:
    """Turn a passed check into a warning about a habit that did no harm on these bars but may on others."""
    warning = CheckResult(check.name, "warning", f"{habit}, which changed no decision here.", None, _CAUSES[check.name])
    return warning if check.result == "ok" else check


def _replayed(agent: AgentUnderTest, panel: Panel, rows: range) -> list[BarOutput]:
    return [replace(output, features={}) for output in agent.whole_span(panel, rows)]


def _awaited(outputs: Future) -> Iterator[BarOutput]:
    """Yield a future's outputs, waiting for them only when the first is asked for."""
    yield from outputs.result()
