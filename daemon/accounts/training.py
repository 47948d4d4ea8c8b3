"""Training an account's model on the history that its feeds provide."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError
from paperdesk.feed import Want
from paperdesk.learning.model import Model
from paperdesk.learning.training import DEFAULT_SEEDS, Training, train_into
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY

from ..data.market_data import MarketData
from ..settings import Config
from .spec import AccountSpec

_DAILY_DAYS, _INTRADAY_DAYS = 6 * 365, 120
_WARM_UP_BARS = 512


def past_bars(
    market_data: MarketData, spec: AccountSpec, want: Want, start: float, until: float, warm_up: int
) -> tuple[Panel, int]:
    """Return the traded symbols' bars up to `until`, with a warm-up, and the first row that closed after `start`."""
    cache = market_data.read_only_cache(spec.settings, want)
    cache.load_with_warm_up(start, warm_up, until)
    panel = cache.panel[: cache.closing_after(until)].only(spec.traded_symbols(cache.panel))
    return panel, cache.closing_after(start)


def require_training_bars(market_data: MarketData, spec: AccountSpec, until: float) -> None:
    """Raise Pending while the history needed to train the account's model is still being fetched."""
    market_data.require_past(spec.settings, _want(spec), _start(spec, until), _WARM_UP_BARS)


def train_first_model(config: Config, spec: AccountSpec, until: float, folder: Path) -> None:
    train(MarketData(config), spec, until, range(DEFAULT_SEEDS), folder)


def train(market_data: MarketData, spec: AccountSpec, until: float, seeds: Sequence[int], folder: Path) -> Model:
    """Train a model on the bars that closed by `until`, save it in `folder`, and return it as loaded from there."""
    name, agent_cls, params = spec.require_trainable()
    panel, first_row = past_bars(market_data, spec, _want(spec), _start(spec, until), until, _WARM_UP_BARS)
    if first_row >= len(panel):
        raise InputError("The feed has no bars to train on from before the start. Give `model`, or start later.")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "training.lock"):  # a killed daemon's trainer may not have noticed yet
        training = Training(name, panel, first_row, terms=spec.settings, seeds=seeds)
        train_into(None, agent_cls, params, training).save(folder)  # no checkpoint: after a kill it starts again
        return Model.load(folder)


def _want(spec: AccountSpec) -> Want:
    _, agent_cls, params = spec.require_trainable()
    return spec.want(DataNeeds.to_train(agent_cls, params))


def _start(spec: AccountSpec, until: float) -> float:
    default_days = _DAILY_DAYS if spec.interval == DAY else _INTRADAY_DAYS
    return until - DAY * (spec.settings.train_days or default_days)
