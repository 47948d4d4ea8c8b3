"""Training an account's model on what its feeds have of the past."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError
from paperdesk.feed import Want
from paperdesk.learning.model import Model
from paperdesk.learning.training import DEFAULT_SEEDS, Training
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY

from ..data.market_data import MarketData
from ..settings import Config
from .spec import AccountSpec

_DAILY_DAYS, _INTRADAY_DAYS = 6 * 365, 120
_WARM_UP_BARS = 512


def past_bars(
    sources: MarketData, spec: AccountSpec, want: Want, start: float, until: float, warm_up: int
) -> tuple[Panel, int]:
    """The account's own bars that closed by `until`, and the first row that closed after `start`."""
    source = sources.past(spec.settings, want)
    source.load_with_warm_up(start, warm_up, until)
    panel = source.panel[: source.closing_after(until)].only(spec.own_symbols(source.panel))
    return panel, source.closing_after(start)


def require_training_bars(sources: MarketData, spec: AccountSpec, until: float) -> None:
    """Raises Pending while a service is still being asked for them."""
    sources.require_past(spec.settings, _want(spec), _start(spec, until), _WARM_UP_BARS)


def train_first_model(config: Config, spec: AccountSpec, until: float, folder: Path) -> None:
    train(MarketData(config), spec, until, range(DEFAULT_SEEDS), folder)


def train(sources: MarketData, spec: AccountSpec, until: float, seeds: Sequence[int], folder: Path) -> Model:
    """On the bars that closed by `until`. The model is saved in `folder`, and returned as it loads from there."""
    name, kind, params = spec.learner()
    start = _start(spec, until)
    panel, first_row = past_bars(sources, spec, _want(spec), start, until, _WARM_UP_BARS)
    if first_row >= len(panel):
        raise InputError("The feed has no bars to train on from before the start. Give `model`, or start later.")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "training.lock"):  # a killed daemon's trainer may not have noticed yet
        kind.train(params, Training(name, panel, first_row, terms=spec.settings, seeds=seeds)).save(folder)
        return Model.load(folder)


def _want(spec: AccountSpec) -> Want:
    _, kind, params = spec.learner()
    return spec.want(DataNeeds.to_train(kind, params))


def _start(spec: AccountSpec, until: float) -> float:
    usual = _DAILY_DAYS if spec.interval == DAY else _INTRADAY_DAYS
    return until - DAY * (spec.settings.train_days or usual)
