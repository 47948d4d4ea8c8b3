"""The time that ISTG takes to reach a validation score on planted trends, with more accounts and larger batches."""

import time

from paperdesk.plugins.istg.agent import Istg

from paperdesk.learning.training import Training
from tests.planted import planted

from .harness import finish, report

PANEL = planted("regimes", 100, 2_000, 50, 40, 0.12)
SHARE_OF_BEST, MAX_SECONDS = 0.95, 30
SIZES = [(1, 32), (16, 64), (128, 256), (512, 512), (2_048, 2_048)]  # accounts and batch


def scores(accounts: int, batch: int, seconds: float) -> list[tuple[float, float]]:
    """The seconds so far and the mean of the seeds' best scores, after each round."""
    began, seen = time.monotonic(), []

    def note(done: int, most: int, remark: str) -> None:
        seen.append((time.monotonic() - began, float(remark.split()[-1])))

    params = Istg.Params(accounts=accounts, batch=batch, rounds=1_000, patience=1_000, episode=max(50, 400 // accounts))
    params = Istg.training_params(params, PANEL.symbols)
    Istg.train(params, Training("istg", PANEL, 0, seeds=range(5), deadline=began + seconds, progress=note))
    return seen


def main() -> None:
    scores(1, 32, 0)  # compiles
    runs = [scores(*size, MAX_SECONDS if size[0] == 1 else MAX_SECONDS / 4) for size in SIZES]
    goal = SHARE_OF_BEST * max(run[-1][1] for run in runs)
    times = [next((seconds for seconds, score in run if score >= goal), None) for run in runs]
    each = [
        f"{size}: {f'{seconds:.1f} s' if seconds else 'not reached'}"
        for size, seconds in zip(SIZES, times, strict=True)
    ]
    default = times[SIZES.index((Istg.Params().accounts, Istg.Params().batch))] or float("inf")
    report(
        "Time to a validation score, one account over the default",
        "; ".join(each),
        (times[0] or MAX_SECONDS) / default,
        2,
    )


if __name__ == "__main__":
    main()
    finish()
