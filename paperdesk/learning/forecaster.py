"""The Forecaster, a base class for an agent that trades the forecasts of a model from any of several libraries."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, cast

import numpy as np
from pydantic import Field

from ..agent import Finding, LearningAgent
from ..decisions import Decision, Wait
from ..errors import InputError
from ..feature_check import spot_check
from ..hooks import checked_names
from ..market.panel import Panel
from ..market.venues import Market
from ..market.view import MarketView
from ..portfolio import PORTFOLIO_KEYS, PortfolioBuilder, PortfolioParams
from ..replay import Replay
from ..sharing import panel_key, shared
from ..step import AccountView
from .examples import Examples, stacked_inputs
from .model import HELD_OUT, WEIGHTS_MISMATCH, Model, require_features
from .predictors.converting import library_of
from .tensors import is_torch_module, tensors_of
from .training import Training, one_torch_thread, seeded

_INPUTS = "_inputs"  # a feature
_MIN_IC_ERRORS = 2  # standard errors


class Forecaster(LearningAgent):
    """An agent that holds the symbols whose returns its model forecasts highest.

    A subclass defines `inputs` and `fit`, and for a torch module `network`. It may override `trade`.
    """

    class Params(LearningAgent.Params, PortfolioParams):
        horizon: int = Field(5, ge=1, le=10_000)  # bars of the return to forecast, which begins at the next open
        relative: bool = True  # with several symbols, forecast each return less their mean on that bar
        validation_share: float = Field(0.2, ge=0, lt=1)  # the last part of the span, on which forecasts are scored
        refit: bool = True  # once validated, fit again on the whole span
        max_examples: int = Field(1_000_000, ge=100)  # beyond about so many, it learns from evenly spaced bars only
        min_forecast: float | None = None  # a symbol is held only while its forecast is above this
        rebalance: Literal["daily", "weekly", "monthly"] | int = 5

        free: ClassVar[tuple[str, ...]] = ("seed", "min_forecast", *PORTFOLIO_KEYS)

    history: int = 256
    """The number of bars that `inputs` looks back. The portfolio may raise it."""
    optional_fields: tuple[str, ...] = ()
    baselines = ("momentum",)

    def inputs(self, panel: Panel) -> Mapping[str, np.ndarray]:
        """Return the model's inputs by name, each as bars × symbols or with one value for each bar."""
        raise InputError(f"{type(self).__name__} needs a method inputs(self, panel) that returns a dict of arrays.")

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
        """Return a model fitted to the inputs `x`, as examples × inputs, and the returns `y`, in order of time."""
        raise InputError(f"{type(self).__name__} needs a method fit(self, x, y, seed) that returns a fitted model.")

    def network(self, inputs: int) -> Any:
        """Return a new torch module for this number of inputs, if `fit` returns one. Its weights are loaded into it."""
        raise InputError(
            f"{type(self).__name__} has a torch module, of which only the weights are stored. Add a method "
            "network(self, inputs) that builds it."
        )

    def trade(self, market: MarketView, account: AccountView, forecast: np.ndarray) -> Decision | None:
        """Return the decision for each symbol's forecast, which is NaN where it has none. This is called on every bar.

        By default the portfolio builder decides, on the bars that `rebalance` names.
        """
        if not self._builder.is_due(market, self.state):
            return self._builder.wait
        floor = self.params.min_forecast
        scores = forecast if floor is None else np.where(forecast <= floor, -np.inf, forecast)
        if np.isneginf(scores).any() and not (np.isfinite(scores).any() or account.quantities.any()):
            return Wait(f"no forecast is above min_forecast = {floor:g}")
        # Beside a score and nothing but numbers by symbol, `why` would show the inputs as parts of that score.
        because = {"score": forecast, "score is": f"the forecast for the next {self.params.horizon} bars"}
        return self._builder.decide(market, account, self.state, scores, because)

    def __init__(self, params: Any, model: Model) -> None:
        super().__init__(params, model)
        self._builder = PortfolioBuilder(params)
        self._uses_builder = type(self).trade is Forecaster.trade
        self._members: dict[int, Callable[[np.ndarray], np.ndarray]] = {}  # by seed
        if self._uses_builder:
            self._add_builders_needs()

    def _add_builders_needs(self) -> None:
        if not isinstance(type(self).optional_fields, property):
            own = checked_names("optional_fields", self.optional_fields)
            names = tuple(dict.fromkeys([*own, *self._builder.optional_fields]))
            self.optional_fields = names  # pyright: ignore[reportIncompatibleMethodOverride]
        if self.history < self._builder.history:
            if isinstance(type(self).history, property):
                raise InputError(f"The portfolio needs {self._builder.history} bars. Make `history` at least that.")
            self.history = self._builder.history  # pyright: ignore[reportIncompatibleMethodOverride]

    @classmethod
    def training_optional_fields(cls, params: Any) -> tuple[str, ...]:
        return cls._untrained(params).optional_fields

    @classmethod
    def training_series(cls, params: Any) -> tuple[str, ...]:
        return cls._untrained(params).series

    @classmethod
    def training_fields(cls, params: Any) -> tuple[str, ...]:
        return cls._untrained(params).reads_fields

    @classmethod
    def training_history(cls, params: Any) -> int:
        return cls._untrained(params).history

    @classmethod
    def label_bars(cls, params: Any) -> int:
        return params.horizon + 1

    @classmethod
    def _untrained(cls, params: Any) -> "Forecaster":
        return cls(params, cast(Model, None))

    @classmethod
    def train(cls, params: Any, training: Training) -> Model:
        agent = cls._untrained(params)
        panel = replace(training.panel, history=agent.history)
        inputs = agent.inputs(panel)
        examples = Examples.of(training, stacked_inputs(inputs, panel), list(inputs), params)
        spot_check(cls.__name__, agent.inputs, inputs, panel, agent.history, training.first_row)
        learning, validation = training.split(params.validation_share)
        tensors, seeds, ics, errors = {}, [], [], []
        for seed in training.seeds_in_time():
            model = agent._fitted(training, examples.known_by(learning.stop), seed)
            if validation:
                ic, error = examples.since(validation.start).score(agent._load(model, seed))
                ics, errors = [*ics, ic], [*errors, error]
                model = agent._fitted(training, examples, seed) if params.refit else model
            tensors |= model.tensors
            seeds.append(seed)
        facts = {
            "summary": f"It forecasts returns over {params.horizon} bars from {len(inputs)} inputs.",
            HELD_OUT: True,
        }
        if ics and not np.mean(ics) > _MIN_IC_ERRORS * np.mean(errors):
            facts["warning"] = (
                "Warning: on the validation dates its forecasts were no better than chance would explain."
            )
        metrics = {"validation IC": ics} if ics else {}
        training = replace(training, seeds=seeds)
        return training.model(params, validation, tensors, features=list(inputs), metrics=metrics, facts=facts)

    def _fitted(self, training: Training, examples: Examples, seed: int) -> Model:
        """Return a model that holds only this seed's fit."""
        with seeded(seed):
            fitted = self.fit(examples.x.copy(), examples.y.copy(), seed)
        if not (library_of(fitted) or is_torch_module(fitted)):
            raise InputError(
                f"{type(self).__name__}.fit returned {fitted!r:.60}. Return the fitted model: one of scikit-learn, "
                "LightGBM or XGBoost, or a torch module."
            )
        tensors = tensors_of({f"seed{seed}": fitted}, examples.x)
        model = training.model(self.params, range(0), tensors, features=examples.names)
        self._load(model, seed)(examples.x[:2])  # so that no model is saved that could not trade
        return model

    def _load(self, model: Model, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from examples × inputs to one seed's forecasts."""
        name, inputs = f"seed{seed}", len(model.manifest.features)
        if not any(key.startswith(f"{name}.") for key in model.tensors):
            predictor = model.predictor(name)
            if (predictor.inputs, predictor.outputs) != (inputs, 1):
                raise InputError(f"{WEIGHTS_MISMATCH} It must take its {inputs} inputs, and give one number.")
            return predictor.predict
        with seeded(seed):
            module = model.load_module(self.network(inputs), name)
        torch = sys.modules["torch"]

        def predict(x: np.ndarray) -> np.ndarray:
            with torch.no_grad(), one_torch_thread():
                values = module(torch.tensor(x)).double().numpy()
            if values.size != len(x):
                raise InputError(f"The network gives the shape {values.shape}. Give one number for each example.")
            return values.ravel()

        return predict

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        super().prepare(market, interval, symbols)
        seeds = self.model.manifest.seeds[self.model.select_seeds(self.params.seed)]
        self._members = {seed: self._load(self.model, seed) for seed in seeds}
        if self._uses_builder:
            self._builder.prepare(symbols)

    def check_data(self, panel: Panel) -> None:
        if self._uses_builder:
            self._builder.check_data(panel)

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        inputs = shared((self.sharing_key, panel_key(panel)), lambda: self._input_features(panel))
        return inputs | (self._builder.features(panel) if self._uses_builder else {})

    def _input_features(self, panel: Panel) -> dict[str, np.ndarray]:
        inputs = self.inputs(panel)
        stacked = stacked_inputs(inputs, panel)
        require_features(self.model, list(inputs))
        return {name: stacked[..., column] for column, name in enumerate(inputs)} | {_INPUTS: stacked}

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        if self._uses_builder and not self._builder.is_due(market, self.state):
            return self._builder.wait
        inputs = market.feature(_INPUTS)
        # A network's last bits depend on its batch, which is thus the same whatever other columns the data has.
        known = np.flatnonzero(market.members & np.isfinite(inputs).all(axis=1))
        known = sorted(known.tolist(), key=market.symbols.__getitem__)
        if not known:
            return Wait("no symbol has all of its inputs")
        forecast = np.full(len(inputs), np.nan)
        key = self.sharing_key, "forecast"
        alone = [shared((key, seed), partial(predict, inputs[known])) for seed, predict in self._members.items()]
        forecast[known] = sum(alone) / len(alone)
        return self.trade(market, account, forecast)

    def findings(self, replay: Replay) -> Sequence[Finding]:
        return self._builder.findings(self.state) if self._uses_builder else ()
