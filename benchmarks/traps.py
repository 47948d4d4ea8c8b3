"""What simple agents earn on markets with nothing to earn. A profit beyond noise is a fault of the broker.

`python -m benchmarks.traps [WORD...]` runs the traps whose names have one of the words, or else all of them.
"""

import os
import sys
from tempfile import TemporaryDirectory

from tests.traps import FULL, TRAPS, highest_score

from .harness import finish, report


def main(words: list[str]) -> None:
    chosen = {name: trap for name, trap in TRAPS.items() if not words or any(word in name for word in words)}
    if not chosen:
        sys.exit(f"No trap has such a name. They are: {'; '.join(TRAPS)}.")
    for name, trap in chosen.items():
        with TemporaryDirectory() as folder:
            os.environ["XDG_DATA_HOME"] = folder  # so that these replays stay out of the user's count of trials
            outcome = trap.run(FULL)
            detail = f"{outcome}, over {FULL.seeds} seeds"
            if trap.about_costs:
                detail += f"; without costs {trap.run(FULL, costs='none')}"
        report(name, detail, outcome.score, highest_score(FULL), at_most=True, unit=" standard errors")
    finish()


if __name__ == "__main__":
    main(sys.argv[1:])
