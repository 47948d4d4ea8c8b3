"""SARL's value after costs over CRP's, and the worth of its signal, with each seed trained apart.

python -m benchmarks.sarl_results DATASET MARKET TEST_FROM TO [--from DATE] [--quote BTC] [--seeds 5]
"""

import argparse
from datetime import date, timedelta

import numpy as np

from paperdesk import api
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.loading import make_agent
from paperdesk.replay import replay

from .harness import finish, report


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"


def measure(options: argparse.Namespace) -> None:
    history = api.load(options.dataset, options.market)
    if options.quote:
        symbols = [symbol for symbol in history.panel().symbols if symbol.endswith(f"/{options.quote}")]
        history = api.load(options.dataset, options.market, symbols)
    panel = history.panel(*AgentSpec("sarl", {}).needs)
    learned, tested = (options.first, options.test_from - timedelta(1)), (options.test_from, options.to)

    baselines = {name: replay(make_agent(name, {}), panel, None, *tested) for name in ("crp", "hold", "olmar", "wmamr")}
    for name, result in baselines.items():
        print(f"{name}: value {1 + result.performance.total_return:.4f}, turnover {result.performance.turnover:.1f}")
    crp = baselines["crp"]

    # The seeds of one model share a classifier, so only those without a signal can be trained together.
    without = api.train("sarl", history, *learned, params={"signal": "none"}, seeds=options.seeds)
    values, worths, accuracies = [], [], []
    for seed in range(options.seeds):
        agent = make_agent("sarl", {}, api.train("sarl", history, *learned, seed=seed, seeds=1))
        own = replay(agent, panel, None, *tested, check=False)
        dpm = replay(make_agent("sarl", {"seed": seed}, without), panel, None, *tested, check=False)
        hits, lead = agent.findings(own)[0].figures, np.diff(np.log(own.curve / crp.curve))
        values.append(1 + own.performance.total_return)
        worths.append(own.curve[-1] / dpm.curve[-1])
        accuracies.append(hits.get("accuracy", np.nan))
        print(
            f"seed {seed}: value {values[-1]:.4f}, DPM {1 + dpm.performance.total_return:.4f}, "
            f"turnover {own.performance.turnover:.1f}, t over CRP {lead.mean() / lead.std() * len(lead) ** 0.5:.1f}, "
            f"signal {hits}. {agent.describe()}"
        )
    print(f"Value {spread(values)}; over DPM's {spread(worths)}; the signal's accuracy {spread(accuracies)}")
    report("SARL's value over CRP's", "after costs", float(np.mean(values)) / (1 + crp.performance.total_return), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("market")
    parser.add_argument("test_from", type=date.fromisoformat)
    parser.add_argument("to", type=date.fromisoformat)
    parser.add_argument("--from", dest="first", type=date.fromisoformat)
    parser.add_argument("--quote", help="only the pairs with this quote currency")
    parser.add_argument("--seeds", type=int, default=5)
    measure(parser.parse_args())
    finish()
