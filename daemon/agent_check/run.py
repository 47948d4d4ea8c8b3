"""This module finds a market on which an agent trades, trains the agent there if need be, and runs the checks."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from paperdesk.agent import DataNeeds, LearningAgent
from paperdesk.errors import InputError, describe_exception
from paperdesk.loading import agent_class, resolve_trainable
from paperdesk.market.panel import Panel

from .markets import CheckMarket
from .replays import AgentUnderTest, BarOutput
from .suite import NAMES, CheckResult, CheckSuite

_IDLE_ADVICE = (
    "An agent that never trades would pass any comparison. Give it settings or data on which it trades, with --set, "
    "--model, --data or --from."
)


def check_agent(
    tested: AgentUnderTest, markets: Sequence[CheckMarket], progress: Callable[[int, int, str], None]
) -> dict:
    """Return the report of all checks, on the first of the markets on which the agent trades.

    If the agent refuses every market, its first refusal is raised.
    """
    agent_cls = agent_class(tested.name, tested.folder)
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
        "agent": tested.name,
        "ok": all(check.result != "failed" for check in checks),
        "data": market.name,
        "symbols": panel and len(panel.symbols),
        "first": panel.label(rows[0]) if panel and rows else None,
        "last": panel.label(rows[-1]) if panel and rows else None,
        "checks": [asdict(check) for check in checks],
    }
