"""Finding a market on which the agent trades, with a model if it needs one, and checking it there."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from paperdesk.agent import DataNeeds, LearningAgent
from paperdesk.errors import InputError, describe_exception
from paperdesk.loading import agent_class, resolve_trainable, short_name
from paperdesk.market.panel import Panel

from .markets import CheckMarket
from .replays import AgentUnderTest, BarOutput
from .suite import NAMES, CheckResult, CheckSuite

# Enough training for the built-in learners to trade. Whether they trade well does not matter here.
_BRIEF: dict[str, dict[str, Any]] = {
    "factors": {"steps": 1_000, "pool": 5},
    "istg": {"rounds": 2, "accounts": 32, "batch": 64},
    "minute": {"rounds": 3, "accounts": 32, "batch": 64, "learning_rate": 0.005},
    "pairs": {"rounds": 4, "accounts": 16, "batch": 64},
    "sarl": {"folds": 2, "classifier_steps": 20, "steps": 50},
}
_IDLE = (
    "An agent that never trades would pass any comparison. Give it settings or data on which it trades, with --set, "
    "--model, --data or --from."
)


def check_agent(
    candidate: AgentUnderTest, grounds: Sequence[CheckMarket], progress: Callable[[int, int, str], None]
) -> dict:
    """On the first of the grounds on which it trades. If it refuses them all, the first refusal is raised."""
    trains = candidate.model is None and issubclass(agent_class(candidate.name, candidate.folder), LearningAgent)
    if trains:
        candidate = replace(candidate, given=_BRIEF.get(short_name(candidate.name), {}) | dict(candidate.given))
    refusals, idle = [], []
    for ground in grounds:
        progress(0, len(NAMES), f"{'training' if trains else 'replaying'} on {ground.name}")
        answers: list[BarOutput] = []
        panel, rows = None, range(0)
        try:
            ready, trained_on = _trained(candidate, ground) if trains else (candidate, None)
            agent = ready.make_agent()
            panel = ground.load(*DataNeeds.to_trade(agent))
            rows = ground.rows(panel)
            answers.extend(ready.whole_span(panel, rows))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError | OSError) and not answers:
                refusals.append(error)
                continue
            bar = panel.label(rows[len(answers)]) if panel and rows else None
            failure = CheckResult(
                NAMES[0], "failed", f"It fails{f' on {bar}' * bool(bar)}: {describe_exception(error)}", bar
            )
            return _report(candidate, ground, panel, rows, [failure])
        if any(answer.trades for answer in answers):
            progress(1, len(NAMES), "comparing")
            checks = list(CheckSuite(ready, panel, rows, answers, trained_on).checks())
            return _report(candidate, ground, panel, rows, checks)
        failure = CheckResult(NAMES[0], "failed", f"It asks for no trade in {len(rows):,} bars.", None, _IDLE)
        idle.append(_report(candidate, ground, panel, rows, [failure]))
        if trains and len(idle) > 2:  # each further market would cost another training
            break
    if idle:
        return idle[0]
    raise refusals[0]


def _trained(candidate: AgentUnderTest, ground: CheckMarket) -> tuple[AgentUnderTest, Panel]:
    _, kind, params = resolve_trainable(candidate.name, candidate.given, candidate.folder)
    panel = ground.load(*DataNeeds.to_train(kind, params))
    if not (stop := ground.rows(panel).start):
        raise InputError(f"There are no bars before {panel.label(0)} to train on. Give a later --from, or --model.")
    return replace(candidate, model=candidate.trained(panel, stop)), panel


def _report(
    candidate: AgentUnderTest, ground: CheckMarket, panel: Panel | None, rows: range, checks: list[CheckResult]
) -> dict:
    checks += [CheckResult(name, "skipped", "It takes an agent that trades.") for name in NAMES[len(checks) :]]
    return {
        "agent": candidate.name,
        "ok": all(check.result != "failed" for check in checks),
        "data": ground.name,
        "symbols": panel and len(panel.symbols),
        "first": panel.label(rows[0]) if panel and rows else None,
        "last": panel.label(rows[-1]) if panel and rows else None,
        "checks": [asdict(check) for check in checks],
    }
