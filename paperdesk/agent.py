"""The base classes of all agents, which declare every hook and convention that an agent can use."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from .broker.terms import Risk
from .errors import InputError, suggest
from .hooks import HookError, checked_flag, checked_history, checked_names, checked_risk
from .market.times import interval_name, parse_interval
from .secrets import declared_secrets, without_secrets
from .settings import Ranges, StrictModel, match_case

if TYPE_CHECKING:
    import numpy as np
    from plotly.graph_objects import Figure

    from .broker.broker import Broker
    from .broker.terms import Terms
    from .decisions import Decision
    from .learning.model import Model
    from .learning.training import Training
    from .market.panel import Panel
    from .market.scores import ScoreFile
    from .market.venues import Market
    from .market.view import MarketView
    from .replay import Replay
    from .step import AccountView

# The only installed agents that the library knows by name.
BENCHMARK_AGENT = "hold"
DEFAULT_BASELINES = ("sma-cross", "momentum")


class Agent:
    """A trading strategy, which sees closed bars and its own account, and returns a decision at each close.

    Only `decide` must be overridden. Whatever the agent remembers between bars belongs in `self.state`, which alone
    survives a restart. It may hold numbers, text, plain containers and numpy arrays. One key is special:
    `state["status"]` may be a dict whose `"text"` the `status` command shows, and whose other keys go in its JSON.
    """

    baselines: ClassVar[tuple[str, ...]] = DEFAULT_BASELINES
    """The names of the agents that `evaluate` compares this one with, besides buy-and-hold."""

    class Params(StrictModel):
        """The agent's parameters, which the user sets with `--set` or with an account's `params`."""

        presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
        """Named sets of parameter values. `preset` chooses one, and values that the user sets override it."""
        ranges: ClassVar[Ranges] = {}
        """The values that `tune` searches: a Range or a list of choices for each parameter."""
        renamed: ClassVar[Mapping[str, str]] = {}
        """The present name of each key that had another. Users and stored models may still give the former name."""
        preset: str = "default"  # a named set of values, which the other parameters override

        @classmethod
        def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
            """Return a model's stored parameters as they must read today for it to trade as it did.

            An override writes the old value for a key that earlier models lack, and calls this for `renamed` keys.
            """
            return cls._with_present_names(stored)

        @classmethod
        def _with_present_names(cls, values: Mapping[str, Any]) -> dict[str, Any]:
            kept = {key: value for key, value in values.items() if key not in cls.renamed}
            return kept | {new: values[old] for old, new in cls.renamed.items() if old in values}

        @classmethod
        def for_check(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
            """Return the values that `check` uses: the user's, to which an override adds any that have no default."""
            return given

        @model_validator(mode="before")
        @classmethod
        def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
            presets = {"default": {}, **cls.presets}
            name = match_case(str(values.get("preset", "default")), presets)
            if name not in presets:
                raise ValueError(f"unknown preset {name!r}. {suggest(name, presets)}")
            return {**presets[name], **cls._with_present_names(values)} | (
                {"preset": name} if "preset" in values else {}
            )

        @model_serializer(mode="wrap", when_used="json")
        def _mask_secrets(self, serialize: SerializerFunctionWrapHandler) -> Any:
            """Mask the secrets in the JSON form, which is what models, checkpoints, trials and reports store."""
            return without_secrets(serialize(self), declared_secrets(type(self)))

    def __init__(self, params: Any = None) -> None:
        self.params: Any = params or self.Params()
        self.state: dict[str, Any] = {}

    @property
    def history(self) -> int:
        """The number of bars that the agent looks back, the newest included. The daemon keeps no more than these."""
        return 256

    @property
    def series(self) -> tuple[str, ...]:
        """The names of the macro and index series that the agent reads with `market.series`."""
        return ()

    @property
    def reads_news(self) -> bool:
        """True if the agent needs news stories, in `market.news` and `panel.news`."""
        return False

    @property
    def reads_fields(self) -> tuple[str, ...]:
        """The names of the extra data columns, such as fundamentals, that the agent reads with `market.field`."""
        return ()

    @property
    def optional_fields(self) -> tuple[str, ...]:
        """The names of extra data columns that the agent reads if the data has them, and can do without.

        A name that is no column but one of the data's series is loaded as that series.
        """
        return ()

    @property
    def score_file(self) -> ScoreFile | None:
        """A file of dated scores that the agent reads with `market.field(SCORE_FIELD)`, or None."""
        return None

    @classmethod
    def reads_future(cls, params: Any) -> bool:
        """Return True if these parameters make the features look ahead on purpose, which only replay allows."""
        return False

    @property
    def risk(self) -> Risk:
        """The risk limits that the broker enforces for this agent. Where the account has one too, the tighter holds."""
        return Risk()

    @cached_property
    def declared(self) -> Declared:
        """The checked `history`, `risk` and `optional_fields`, as read once after `prepare`. Do not override this."""
        return Declared.of(self)

    @classmethod
    def check_market(cls, market: Market) -> None:
        """Raise InputError if the agent can never trade this market. This comes before any data or model is read."""

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        """Set up before the first bar, or raise InputError if the agent cannot trade this market or these symbols.

        `interval` is the length of a bar in seconds.
        """

    def check_times(self, labels: np.ndarray, interval: int) -> None:
        """Raise InputError if the agent cannot work with bars at these times, which are in seconds since 1970.

        This is called after `prepare`, but only where all the bars exist already, as in a replay.
        """

    def check_data(self, panel: Panel) -> None:
        """Raise InputError if the agent cannot work with the columns, series or industries that this panel has.

        A replay calls this after `prepare`, and so does the daemon at its start if the account's feed is local.
        """

    def features(self, panel: Panel) -> Mapping[str, np.ndarray]:
        """Return named arrays with a row for each bar, computed for a whole span at once to make replay fast.

        A row may depend only on the `history` bars that end with it, which replay spot-checks. `decide` reads the
        current row with `market.feature`, and `why` shows the features whose names do not begin with an underscore.
        """
        return {}

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        """Return what to trade at the next open, given the bar that has just closed. None asks for nothing new."""
        raise NotImplementedError(f"{type(self).__name__} needs a method decide(self, market, account).")

    def baseline_params(self, name: str, panel: Panel) -> Mapping[str, Any]:
        """Return the parameters that make one of the `baselines` a fair match, given the bars up to the test."""
        return {}

    def findings(self, replay: Replay) -> Sequence[Finding]:
        """Return the agent's own remarks, figures and charts for the report on a finished replay."""
        return ()

    def each_alone(self, panel: Panel, rows: range, terms: Terms) -> Iterator[Broker]:
        """Trade every symbol in a separate account at once, and yield their one broker after each bar in `rows`.

        This is an optional fast path for `replay --each`, and must trade as `decide` would with a single symbol.
        """
        raise NotImplementedError


class AdjustableSettings(StrictModel):
    """The base of an agent's parameters and a learner's settings, through which either can set `adjustable`."""

    adjustable: ClassVar[tuple[str, ...]] = ()
    """The parameters that may change when `train --adjust` resumes a checkpoint. `rounds` and `steps` always may."""


class LearningAgent(Agent):
    """An agent that makes a model in the class method `train`, and trades with that model as `self.model`."""

    training_files: ClassVar[tuple[str, ...]] = ()
    """The parameters that hold paths which only training reads. In trading they are None unless set again."""
    outside_names: ClassVar[tuple[str, ...]] = ()
    """The parameters that name something to load, such as a model on a hub. A stored model cannot choose them."""

    class Params(Agent.Params, AdjustableSettings):
        """The parameters of training and trading. A model stores those that it was trained with."""

        free: ClassVar[tuple[str, ...]] = ("seed",)
        """The parameters that may differ in trading from those that the model was trained with."""
        quick_training: ClassVar[Mapping[str, Any]] = {}
        """The parameter values with which `check` trains: just enough for the agent to trade, well or badly."""
        seed: int | None = None  # trade one of the model's seeds, instead of all of them together

    def __init__(self, params: Any, model: Model) -> None:
        super().__init__(params)
        self.model = model

    @cached_property
    def sharing_key(self) -> Hashable:
        """A key for `sharing.shared` that is the same for agents that differ in nothing but their seed."""
        return type(self), id(self.model), repr([value for name, value in self.params if name != "seed"])

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        """Raise InputError if the model was trained on another market or interval. An override should call this."""
        manifest = self.model.manifest
        if (manifest.market, manifest.interval) != (market, interval_name(interval)):
            can_merge = manifest.market == market and parse_interval(manifest.interval) % interval == 0
            other_fix = f", or merge them with --interval {manifest.interval}" if can_merge else ""
            raise InputError(
                f"The model was trained on {manifest.interval} {manifest.market} bars, not on "
                f"{interval_name(interval)} {market} ones. Train a model on these{other_fix}."
            )

    def describe(self) -> str:
        """Return a sentence for reports on what the model trades."""
        return ""

    @classmethod
    def check_training(cls, params: Any, market: Market, symbols: tuple[str, ...]) -> None:
        """Raise InputError if no model can be trained on this market and these symbols (empty if not yet known)."""

    @classmethod
    def training_params(cls, params: Any, symbols: tuple[str, ...]) -> Any:
        """Return the parameters with which to train on these symbols, for an agent whose defaults depend on them."""
        return params

    @classmethod
    def check_interval(cls, market: Market, interval: int) -> None:
        """Raise InputError if no model can be trained on bars of this many seconds. The daemon checks this at start."""

    @classmethod
    def label_bars(cls, params: Any) -> int:
        """Return how many bars a label or reward looks ahead. `evaluate` leaves this gap between training and test."""
        return 1

    @classmethod
    def training_history(cls, params: Any) -> int:
        """Return how many bars `train` needs before its first row. Earlier ones may not be loaded."""
        return 512

    @classmethod
    def training_series(cls, params: Any) -> tuple[str, ...]:
        """Return the names of the macro and index series that `train` needs in its panel."""
        return ()

    @classmethod
    def training_news(cls, params: Any) -> bool:
        """Return True if `train` needs news stories in its panel."""
        return False

    @classmethod
    def training_fields(cls, params: Any) -> tuple[str, ...]:
        """Return the extra data columns that `train` needs: by default `reads_fields`, unless that is a property."""
        declared: Any = cls.reads_fields
        return () if isinstance(declared, property) else declared

    @classmethod
    def training_optional_fields(cls, params: Any) -> tuple[str, ...]:
        """Return the columns that `train` reads if the data has them: by default `optional_fields`, unless a property.

        `evaluate` trades on the panel that it trains on, so they include those that the trained agent reads.
        """
        declared: Any = cls.optional_fields
        return () if isinstance(declared, property) else declared

    @classmethod
    def train(cls, params: Any, training: Training) -> Model:
        """Learn from `training.panel`, and return the model that `training.model(...)` builds from the result.

        The model's `facts` may be any JSON, and three keys are shown to the user: `summary` (a sentence on the model),
        `warning` (a reason to distrust it) and `candidates` (a table for `train` to print, as a list of dicts).
        """
        raise NotImplementedError(f"{cls.__name__} needs a class method train(cls, params, training).")


class Declared(NamedTuple):
    """The length of an agent's window, its risk limits and optional fields, which stay the same while it trades."""

    history: int
    risk: Risk
    optional_fields: tuple[str, ...]

    @classmethod
    def of(cls, agent: Agent) -> Self:
        optional = checked_names("optional_fields", agent.optional_fields)
        return cls(checked_history(agent.history), checked_risk(agent.risk), optional)

    def require_same_history(self, agent: Agent) -> None:
        if (history := agent.history) != self.history:
            raise HookError("`history`", history, f"It was {self.history:,} before. Keep it at the most that it needs.")


class DataNeeds(NamedTuple):
    """The series, news and extra columns that must be loaded into an agent's panel along with the bars."""

    series: tuple[str, ...] = ()
    news: bool = False
    fields: tuple[str, ...] = ()
    optional_fields: tuple[str, ...] = ()  # those that the data lacks are left out of the panel

    @classmethod
    def to_trade(cls, agent: Agent) -> Self:
        series, fields = checked_names("series", agent.series), checked_names("reads_fields", agent.reads_fields)
        optional = checked_names("optional_fields", agent.optional_fields)
        return cls(series, checked_flag("reads_news", agent.reads_news), fields, optional)

    @classmethod
    def to_train(cls, agent_cls: type[LearningAgent], params: Any) -> Self:
        series = checked_names("training_series", agent_cls.training_series(params))
        fields = checked_names("training_fields", agent_cls.training_fields(params))
        optional = checked_names("training_optional_fields", agent_cls.training_optional_fields(params))
        return cls(series, checked_flag("training_news", agent_cls.training_news(params)), fields, optional)

    def with_optional(self, names: Sequence[str]) -> Self:
        """Return these needs with further optional fields."""
        return self._replace(optional_fields=tuple(dict.fromkeys([*self.optional_fields, *names])))


@dataclass(frozen=True)
class Finding:
    """A remark that an agent adds to the report on its replay, with optional figures and a chart."""

    title: str
    text: str  # a sentence or two
    figures: Mapping[str, Any] = field(default_factory=dict)  # for --json
    chart: Callable[[], Figure] | None = None  # drawn only when report.html is written
