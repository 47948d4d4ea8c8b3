"""The table in docs/minute.md: `python -m benchmarks.minute_study DATASET FOLDER [PRESET]`, on US minutes of 2019–2020.

A finished training in FOLDER is not repeated.
"""

import sys

from .harness import paperdesk

DATASET, FOLDER = sys.argv[1:3]
# 60, 20 and 20% of the days.
TRAIN, TEST = "--validate-from 2020-03-17 --to 2020-08-07", "--from 2020-08-10"
PRESETS = {"default": "", "paper": "--costs none --seeds 1"}  # the source pays nothing

for preset in sys.argv[3:] or PRESETS:
    for symbol in ("JNJ", "MCD", "OXY", "HAL", "V"):
        data, model = f"--data {DATASET} --market us --symbols {symbol}", f"{FOLDER}/{preset}-{symbol}"
        paperdesk(f"train minute {data} {TRAIN} --out {model} --set preset={preset} {PRESETS[preset]}")
        result = paperdesk(f"replay minute {data} {TEST} --model {model}")
        seeds, edge = [seed["total_return"] for seed in result["seeds"].values()], result["break_even_bps"]
        cells = [
            f"{result['total_return']:+.1%}",
            f"{min(seeds):+.1%} to {max(seeds):+.1%}" if seeds else "",
            f"{result['sharpe']:+.2f}",
            f"{result['fills']:,}",
            f"{result['without_costs']['total_return']:+.1%}",
            f"{edge:.2f}" if edge and edge > 0 else "none",  # the cost in basis points at which the gain vanishes
            f"{result['benchmark']['total_return']:+.1%}",
        ]
        print("|", " | ".join([preset, symbol, *cells]), "|", flush=True)
