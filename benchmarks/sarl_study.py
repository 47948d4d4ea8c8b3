"""The tables in docs/sarl.md: `python -m benchmarks.sarl_study FOLDER DATASET PART...`, with the datasets in FOLDER."""

import sys
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
import plotly.express as px
from paperdesk.plugins.sarl.agent import Sarl
from paperdesk.plugins.sarl.findings import horizons

from paperdesk import Terms, load_panel
from paperdesk.hiring import hire
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training
from paperdesk.replay import Replay, replay

COINS = [f"{coin}/BTC" for coin in ("DASH", "ETC", "ETH", "GNT", "LTC", "REP", "XMR", "XRP")]
DATASETS: dict[str, Any] = {  # the market and symbols; the first day of training, and the first and last of the test
    "crypto-poloniex": ("crypto", COINS, "2015-06-30", "2017-05-04", "2017-06-30"),
    "crypto-binance": ("crypto", None, "2024-01-01", "2025-07-01", "2025-12-31"),
    "us-tech-news": ("us", None, "2006-10-20", "2012-11-16", "2013-11-20"),
}
BASELINES = {"CRP": "crp", "Equal weight": "hold", "OLMAR": "olmar", "WMAMR": "wmamr"}
ACCURACIES, DENSITIES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0), (0.2, 0.5, 0.8, 1.0)

folder, dataset, *parts = sys.argv[1:]
market, symbols, *dates = DATASETS[dataset]
BEGINS, *TEST = map(date.fromisoformat, dates)
PANEL = load_panel(Path(folder, dataset), market, symbols, news=True)
USUAL, SOURCES = Terms(), Terms(rates={"taker" if market == "crypto" else "commission": 0.0025})


def trained(seeds: int, **params: Any) -> Model:
    rows = PANEL.rows(BEGINS, TEST[0] - timedelta(days=1))
    return Sarl.train(Sarl.Params(**params), Training("sarl", PANEL[: rows.stop], rows.start, seeds=range(seeds)))


def tested(model: Model, terms: Terms = USUAL, **params: Any) -> Replay:
    return replay(hire("sarl", params, model), PANEL, terms, *TEST)


def value(result: Replay) -> float:
    return 1 + result.performance.total_return


def row(name: str, results: list[Replay], together: Replay | None = None) -> None:
    def spread(values: list[float], digits: int) -> str:
        return f"{mean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")

    cells = [
        spread([value(each) for each in results], 3),
        f"{value(together):.3f}" if together else "",
        spread([horizons(each).figures["all"]["sharpe"] for each in results], 2),
        f"{100 * mean(each.performance.max_drawdown for each in results):.0f}",
        f"{mean(each.performance.turnover for each in results):,.0f}",
    ]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def scored(name: str, model: Model, terms: Terms = USUAL) -> Replay:
    """Online learning is too slow to replay the seeds together as well."""
    alone = [tested(model, terms, seed=seed) for seed in model.manifest.seeds]
    together = None if model.manifest.params["online_steps"] else tested(model, terms)
    row(name, alone, together)
    print("   ", model.manifest.facts["summary"])
    for finding in hire("sarl", {}, model).findings(together or alone[0]):
        print("   ", finding.title, finding.figures, flush=True)
    return together or alone[0]


def baselines(terms: Terms) -> None:
    for name, agent in BASELINES.items():
        row(name, [result := replay(hire(agent, {}), PANEL, terms, *TEST)])
        print("   ", horizons(result).text)


def main() -> None:
    model = trained(5)
    result = scored("**SARL**", model)
    scored("DPM", trained(5, signal="none"))
    baselines(USUAL)
    # Profit that comes from the bounce between bid and ask goes when fills move off the opening print.
    middles = replace(PANEL, bars=PANEL.bars.copy())
    middles.bars["open"] = (middles.bars["high"] + middles.bars["low"]) / 2
    for name, panel, terms in (("mid-range fills", middles, USUAL), ("25 bp slippage", PANEL, Terms(slippage=25))):
        values = (value(replay(hire(*agent), panel, terms, *TEST)) for agent in (("sarl", {}, model), ("crp", {})))
        print("With {}: SARL {:.3f}, CRP {:.3f}".format(name, *values))
    if model.manifest.facts["signal"] == "news":
        accuracy = hire("sarl", {}, model).findings(result)[0].figures["accuracy"]
        alike = {"accuracy": accuracy, "density": float(np.isfinite(result.features["_lean"]).mean())}
        scored(f"Simulated labels, {alike}", trained(5, signal="simulated", **alike))


def variants() -> None:
    for algorithm in ("ppo", "reinforce"):
        scored(algorithm, trained(3, algorithm=algorithm, steps=2_000))


def text() -> None:
    scored("Pretrained encoder", trained(5, signal="text"))


def paper(signal: str = "auto") -> None:
    online_steps = 85 if market == "us" else 5  # the source's 85 on each half-hour bar take minutes for each seed
    model = trained(3, preset="paper", signal=signal, online_steps=online_steps)
    scored(f"`paper`, signal {signal}", model, SOURCES)


def paper_dpm() -> None:
    paper("none")
    baselines(SOURCES)


def heat_map() -> None:
    labels = {"signal": "simulated", "steps": 500}
    values = [[value(tested(trained(3, accuracy=a, density=d, **labels))) for a in ACCURACIES] for d in DENSITIES]
    for density, line in zip(DENSITIES, values, strict=True):
        print(f"| {density:.0%} |", " | ".join(f"{each:.3g}" for each in line), "|")
    axes = {"x": [f"{each:.0%}" for each in ACCURACIES], "y": [f"{each:.0%}" for each in DENSITIES]}
    names = {"x": "Accuracy", "y": "Density", "color": "log10 of the final value"}
    px.imshow(np.log10(values), text_auto=".2f", labels=names, title=dataset, **axes).write_html(f"{dataset}.html")


PARTS = {part.__name__: part for part in (main, variants, text, paper, paper_dpm, heat_map)}
for part in parts:
    PARTS[part]()
