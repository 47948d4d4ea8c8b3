"""The checks of `paperdesk check`. Each runs the agent in another way, and compares that with a plain replay."""

import gc
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.random import bit_generator

from paperdesk.agent import DataNeeds, LearningAgent
from paperdesk.errors import InputError, describe_exception, join_names
from paperdesk.loading import agent_class, resolve_trainable, short_name
from paperdesk.market.panel import Panel
from paperdesk.processes import call_in_subprocess

from .markets import CheckMarket, with_other_future
from .replays import AgentUnderTest, BarOutput, Difference, first_difference, model_difference

NAMES = ("decides", "same seed", "future", "window", "restart", "training")
_CUTS = 4  # the future is rewritten at this many evenly spread bars, and at as many on which the agent trades
_CAUSES = {
    "same seed": "Seed each random draw from a parameter and `account.age`. Do not rely on the time of day, on the "
    "order of a set, or on what is kept in a class or a module.",
    "future": "It reads later bars. Look in `features` for a shift the wrong way, a centred window, a mean or scale "
    "of the whole span, or a delisting that is still to come.",
    "window": "It looks back further than its `history`, or depends on where the panel begins or ends. Raise "
    "`history`, or take a running sum or recursive average, such as an EMA, from paperdesk.indicators.",
    "restart": "Keep all that it remembers in `self.state`. That and `because` hold only numbers, text, plain "
    "containers and numpy arrays.",
    "training": "Training reads beyond its span. Use only `training.panel`, and no delisting that lies after its end.",
    "training seed": "Seed each random draw from `training.seeds`, and keep timings out of the model.",
}
_IDLE_ADVICE = (
    "An agent that never trades would pass any comparison. Give it settings or data on which it trades, with --set, "
    "--model, --data or --from."
)


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check, with the first bar that differs and the likely cause if it failed."""

    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    bar: str | None = None
    cause: str | None = None


def check_agent(
    tested: AgentUnderTest, markets: Sequence[CheckMarket], progress: Callable[[int, int, str], None]
) -> dict:
    """Return the checks' report on the first market that the agent trades, else a failure. Raise if all are refused."""
    agent_cls = agent_class(tested.name, tested.folder)
    tested = replace(tested, overrides=agent_cls.Params.for_check(tested.overrides))
    trains = False
    if tested.model is None and issubclass(agent_cls, LearningAgent):
        trains = True
        tested = replace(tested, overrides={**agent_cls.Params.quick_training, **tested.overrides})
    refusals, idle = [], []
    for market in markets:
        progress(0, len(NAMES), f"{'training' if trains else 'replaying'} on {market.name}")
        outputs: list[BarOutput] = []
        panel, rows = None, range(0)
        try:
            ready, trained_on = _trained(tested, market) if trains else (tested, None)
            agent = ready.make_agent()
            panel = market.load(*DataNeeds.to_trade(agent))
            rows = market.rows(panel)
            panel = market.with_scores(panel, agent.score_file)
            outputs.extend(ready.whole_span(panel, rows))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError | OSError) and not outputs:
                refusals.append(error)
                continue
            bar = panel.label(rows[len(outputs)]) if panel and rows else None
            where = f" on {bar}" if bar else ""
            failure = CheckResult(NAMES[0], "failed", f"It fails{where}: {describe_exception(error)}", bar)
            return _report(tested, market, panel, rows, [failure])
        if any(output.trades for output in outputs):
            progress(1, len(NAMES), "comparing")
            checks = list(CheckSuite(ready, panel, rows, outputs, trained_on).checks())
            return _report(tested, market, panel, rows, checks)
        failure = CheckResult(NAMES[0], "failed", f"It asks for no trade in {len(rows):,} bars.", cause=_IDLE_ADVICE)
        idle.append(_report(tested, market, panel, rows, [failure]))
        if trains and len(idle) > 2:  # each further market would cost another training
            break
    if idle:
        return idle[0]
    raise refusals[0]


def _trained(tested: AgentUnderTest, market: CheckMarket) -> tuple[AgentUnderTest, Panel]:
    """Return the agent with a model trained on the bars before the checked ones, and the panel used for that."""
    _, agent_cls, params = resolve_trainable(tested.name, tested.overrides, tested.folder)
    panel = market.load(*DataNeeds.to_train(agent_cls, params))
    stop = market.rows(panel).start
    if not stop:
        raise InputError(f"There are no bars before {panel.label(0)} to train on. Give a later --from, or --model.")
    return replace(tested, model=tested.trained(panel, stop)), panel


def _report(
    tested: AgentUnderTest, market: CheckMarket, panel: Panel | None, rows: range, checks: list[CheckResult]
) -> dict:
    checks += [CheckResult(name, "skipped", "It takes an agent that trades.") for name in NAMES[len(checks) :]]
    return {
        "agent": tested.name if isinstance(tested.name, str) else short_name(tested.name),
        "ok": all(check.result != "failed" for check in checks),
        "data": market.name,
        "symbols": panel and len(panel.symbols),
        "first": panel.label(rows[0]) if panel and rows else None,
        "last": panel.label(rows[-1]) if panel and rows else None,
        "checks": [asdict(check) for check in checks],
    }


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
        panel, rows, agent = self.panel, self.rows, self.agent
        windowed = first_difference(rows, self.outputs, agent.bar_by_bar(panel, rows))
        # A leak too rare for the usual cuts still shows in the window, which has no future at any bar.
        cuts = self._cuts(windowed)
        leaks = (self._leak_at(cut) for cut in cuts)
        leak = next(filter(None, leaks), None)
        if_passed = f"Nothing changes before any of {len(cuts)} rewrites."
        yield self._result("future", leak, "With another future", if_passed)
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
        """Return the rows after which to alter the data: a few spread over all bars and over trades, and `suspect`."""
        rows = np.array(self.rows[:-1])
        trading = rows[[output.trades for output in self.outputs[:-1]]]
        parts = [*np.array_split(rows, _CUTS), *np.array_split(trading, _CUTS)]
        cuts = {part.item(len(part) // 2) for part in parts if len(part)}
        if suspect:
            cuts.add(suspect.row)
        return sorted(cuts)

    def _leak_at(self, cut: int) -> Difference | None:
        gc.collect(1)  # the last cut's trader refers to itself, and holds a copy of all the bars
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
    """Return a passed check as a warning about `habit`, which did no harm here but may, and any other unchanged."""
    warning = CheckResult(check.name, "warning", f"{habit}, which changed no decision here.", None, _CAUSES[check.name])
    return warning if check.result == "ok" else check


def _replayed(agent: AgentUnderTest, panel: Panel, rows: range) -> list[BarOutput]:
    return [replace(output, features={}) for output in agent.whole_span(panel, rows)]


def _awaited(outputs: Future) -> Iterator[BarOutput]:
    """Yield a future's outputs, waiting for them only when the first is asked for."""
    yield from outputs.result()


@contextmanager
def unseeded_draws() -> Iterator[list[str]]:
    """Yield a list that afterwards names the unseeded random sources that the block used, even to no effect.

    Wrap an agent's second run in this: one that seeds a global generator leaves it in the state that its first run did.
    """
    sources = []
    before = _global_states()
    # numpy has no hook for a generator made without a seed, but each such one takes its entropy from this function.
    namespace: Any = vars(bit_generator)
    randbits = namespace["randbits"]
    entropy_requests = []

    def recording_randbits(bits: int) -> int:
        entropy_requests.append(bits)
        return randbits(bits)

    namespace["randbits"] = recording_randbits
    try:
        yield sources
    finally:
        namespace["randbits"] = randbits
    sources += [name for name, state in _global_states().items() if state != before[name]]
    if entropy_requests:
        sources.append("a new numpy generator")


def _global_states() -> dict[str, object]:
    _, keys, *rest = np.random.get_state()
    return {"`random`": random.getstate(), "`numpy.random`": (np.asarray(keys).tobytes(), *rest)}
