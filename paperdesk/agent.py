"""The contract that every agent keeps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import model_validator

from .broker.terms import Risk
from .errors import InputError, suggest
from .market.times import interval_name
from .ranges import Ranges
from .settings import StrictModel, as_listed

if TYPE_CHECKING:
    import numpy as np

    from .decisions import Decision
    from .learning.model import Model
    from .learning.training import Training
    from .market.panel import Panel
    from .market.venues import Market
    from .market.view import MarketView
    from .replay import Replay
    from .reporting.finding import Finding
    from .step import AccountView


class Agent:
    """Looks at closed bars and its account, and answers with a decision."""

    baselines: ClassVar[tuple[str, ...]] = ("sma-cross", "momentum")  # which `evaluate` shows beside buy-and-hold

    class Params(StrictModel):
        """Set with `--set` or an account's `params`."""

        presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
        ranges: ClassVar[Ranges] = {}  # what `tune` searches
        preset: str = "default"

        @model_validator(mode="before")
        @classmethod
        def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
            known = {"default": {}, **cls.presets}
            name = as_listed(str(given.get("preset", "default")), known)
            if name not in known:
                raise ValueError(f"unknown preset {name!r}. {suggest(name, known)}")
            return {**known[name], **given} | ({"preset": name} if "preset" in given else {})

    def __init__(self, params: Any = None) -> None:
        self.params: Any = params or self.Params()
        # All that it remembers between bars and across restarts: numbers, text, plain containers and numpy arrays.
        self.state: dict[str, Any] = {}

    @property
    def history(self) -> int:
        """How many bars the agent looks back, the newest included. The daemon keeps no more."""
        return 256

    @property
    def series(self) -> tuple[str, ...]:
        """The macro and index series that the agent reads."""
        return ()

    @property
    def reads_news(self) -> bool:
        return False

    @property
    def reads_fields(self) -> tuple[str, ...]:
        """The extra columns of the bars, or of the `fields` table, that the agent reads."""
        return ()

    @classmethod
    def reads_future(cls, params: Any) -> bool:
        """True for an experiment whose features look ahead on purpose. Replay allows that; the daemon refuses it."""
        return False

    @property
    def risk(self) -> Risk:
        """Limits for the broker to enforce, beside the account's own."""
        return Risk()

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        """Called once before the first bar. Raise InputError if the agent cannot trade these."""

    def check_times(self, labels: np.ndarray, interval: int) -> None:
        """Called after `prepare` where the data is all there already, with the labels of its bars."""

    def features(self, panel: Panel) -> Mapping[str, np.ndarray]:
        """Arrays with a row for each bar, computed for a whole span at once to make replay fast.

        A row may depend only on the `history` bars that end with it. Replay spot-checks this.
        """
        return {}

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        raise NotImplementedError(f"{type(self).__name__} needs a method decide(self, market, account).")

    def findings(self, replay: Replay) -> Sequence[Finding]:
        """Remarks and charts of its own for the report on a finished replay."""
        return ()


class LearningAgent(Agent):
    """An agent that trades with a trained model."""

    training_files: ClassVar[tuple[str, ...]] = ()  # the parameters with paths that trading does without
    outside_names: ClassVar[tuple[str, ...]] = ()  # the parameters whose text names something to load

    class Params(Agent.Params):
        # The settings that may differ from those that the model was trained with.
        free: ClassVar[tuple[str, ...]] = ("seed",)
        seed: int | None = None  # trade one of the model's seeds, instead of all of them together

    def __init__(self, params: Any, model: Model) -> None:
        super().__init__(params)
        self.model = model

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        manifest = self.model.manifest
        if (manifest.market, manifest.interval) != (market, interval_name(interval)):
            raise InputError(
                f"The model was trained on {manifest.interval} {manifest.market} bars, not on "
                f"{interval_name(interval)} {market} ones. Train a model on these."
            )

    def describe(self) -> str:
        """A sentence on what the model trades, for reports."""
        return ""

    @classmethod
    def check_training(cls, params: Any, market: Market, symbols: tuple[str, ...]) -> None:
        """Raise InputError if no model can be trained on these. The symbols are none if they are not yet known."""

    @classmethod
    def check_interval(cls, market: Market, interval: int) -> None:
        """Raise InputError if no model can be trained on bars of this many seconds. The daemon asks at its start."""

    @classmethod
    def label_bars(cls, params: Any) -> int:
        """How many bars a label or a reward looks ahead. `evaluate` leaves this gap between training and test."""
        return 1

    @classmethod
    def training_series(cls, params: Any) -> tuple[str, ...]:
        """The series that `train` needs in its panel."""
        return ()

    @classmethod
    def training_news(cls, params: Any) -> bool:
        """Whether `train` needs the news in its panel."""
        return False

    @classmethod
    def training_fields(cls, params: Any) -> tuple[str, ...]:
        """Return the fields that `train` needs in its panel: by default, a `reads_fields` that is set on the class."""
        declared: Any = cls.reads_fields
        return () if isinstance(declared, property) else declared

    @classmethod
    def train(cls, params: Any, training: Training) -> Model:
        raise NotImplementedError(f"{cls.__name__} needs a class method train(cls, params, training).")


class DataNeeds(NamedTuple):
    """What an agent needs in its panel beside the bars."""

    series: tuple[str, ...] = ()
    news: bool = False
    fields: tuple[str, ...] = ()

    @classmethod
    def to_trade(cls, agent: Agent) -> Self:
        return cls(tuple(agent.series), agent.reads_news, _names(agent.reads_fields))

    @classmethod
    def to_train(cls, agent_cls: type[LearningAgent], params: Any) -> Self:
        series, fields = agent_cls.training_series(params), agent_cls.training_fields(params)
        return cls(tuple(series), agent_cls.training_news(params), _names(fields))


def _names(fields: str | Sequence[str]) -> tuple[str, ...]:
    """Return the names as a tuple. One name in brackets without a comma is a string, not its letters."""
    return (fields,) if isinstance(fields, str) else tuple(fields)
