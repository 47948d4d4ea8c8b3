"""A year of minutes through the minute agent's LSTM, with five seeds, in a market where it trades all day."""

from paperdesk.plugins.minute.agent import Minute

from paperdesk.learning.training import Training
from paperdesk.replay import replay
from tests.planted import planted

from .harness import best_times, finish, report


def main() -> None:
    params, year = Minute.Params(rounds=2), planted("regimes", 1, 252, 1, 30, 0.3, intraday=True)
    model = Minute.train(params, Training("minute", year[:10_000], 0, seeds=range(5)))
    fills = replay(Minute(params, model), year).performance.fills
    assert fills > 1_000
    (seconds,) = best_times(lambda: replay(Minute(params, model), year), repeats=2)
    report("A year of minutes", f"{len(year):,} bars, {fills:,} fills", seconds, 10, at_most=True, unit=" s")


if __name__ == "__main__":
    main()
    finish()
