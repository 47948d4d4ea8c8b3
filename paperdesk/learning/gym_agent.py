"""The GymAgent, a base class for an agent that trades a policy which stable-baselines3 learned in the gym."""

from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
from pydantic import PositiveInt

from ..agent import LearningAgent
from ..decisions import Decision
from ..errors import InputError, join_names
from ..gym import TradingEnv, decision_of, returns_and_weights
from ..loading import short_name
from ..market.times import utc_datetime
from ..market.venues import Market, require_shorts
from ..market.view import MarketView
from ..step import AccountView
from .model import HELD_OUT, WEIGHTS_MISMATCH, ManifestFacts, Model, read_facts
from .predictors.converting import library_of, to_predictor
from .predictors.predictor import Predictor
from .training import TooLittleData, Training, seeded

_MIN_BARS = 20


class _Facts(ManifestFacts):
    symbols: list[str]  # in the order of the policy's observations and actions
    history: int


class GymAgent(LearningAgent):
    """An agent that trades the weights which its policy gives. A subclass defines `fit`, and may override `observe`."""

    class Params(LearningAgent.Params):
        steps: PositiveInt = 20_000  # of the environment, for each seed
        episode: PositiveInt = 250  # steps from a random bar, or fewer if the span is shorter
        shorts: bool = False  # weights may be negative

        quick_training: ClassVar[Any] = {"steps": 256}

    history: int = 21  # pyright: ignore[reportIncompatibleMethodOverride]
    """The number of bars that `observe` sees."""

    def fit(self, env: TradingEnv, seed: int) -> Any:
        """Return a stable-baselines3 learner that was trained in this environment."""
        raise InputError(f"{type(self).__name__} needs a method fit(self, env, seed) that returns a trained learner.")

    def observe(self, market: MarketView, account: AccountView) -> np.ndarray:
        """Return the policy's observation, in training and in trading alike."""
        return returns_and_weights(market, account)

    def __init__(self, params: Any, model: Model) -> None:
        super().__init__(params, model)
        self._policies: list[Predictor] = []

    @classmethod
    def _untrained(cls, params: Any) -> "GymAgent":
        return cls(params, cast(Model, None))

    @classmethod
    def training_history(cls, params: Any) -> int:
        return cls._untrained(params).history

    @classmethod
    def training_series(cls, params: Any) -> tuple[str, ...]:
        return cls._untrained(params).series

    @classmethod
    def check_training(cls, params: Any, market: Market, symbols: tuple[str, ...]) -> None:
        if params.shorts:
            require_shorts(market, "shorts = true")

    @classmethod
    def train(cls, params: Any, training: Training) -> Model:
        agent, panel = cls._untrained(params), training.panel
        learning, validation = training.split(0)
        if len(learning) < _MIN_BARS:
            raise TooLittleData(f"There are {len(learning)} bars to learn from. Give a span of {_MIN_BARS} or more.")
        options = {"terms": training.terms, "history": agent.history, "shorts": params.shorts, "observe": agent.observe}
        first, last = map(utc_datetime, panel.clock["time"][[learning[0], learning[-1]]])
        policies = {}
        for seed in training.seeds_in_time():
            env = TradingEnv(panel, first, last, episode=min(params.episode, len(learning) - 1), **options)
            env.reset(seed=seed)
            with seeded(seed):
                learner = agent.fit(env, seed)
            if library_of(learner) != "stable_baselines3":
                raise InputError(f"{cls.__name__}.fit returned {learner!r:.60}. Return a stable-baselines3 learner.")
            policies[f"seed{seed}"] = to_predictor(learner)
        metrics = {}
        if len(validation) > 1:
            env = TradingEnv(panel, utc_datetime(panel.clock["time"][validation[0]]), **options)
            metrics["validation return"] = [_episode_return(policy, env) for policy in policies.values()]
        training = replace(training, seeds=training.seeds[: len(policies)])
        facts = _facts_of(panel.symbols, agent.history) | {HELD_OUT: True}
        return training.model(params, validation, policies, steps=params.steps, metrics=metrics, facts=facts)

    @classmethod
    def model_of(cls, learner: Any, env: TradingEnv) -> Model:
        """Return this agent's model for a learner that was trained in `env`, whose symbols and dates it records."""
        setup = cast(TradingEnv, env.unwrapped).setup
        params = cls.Params(shorts=setup.shorts)
        if setup.act:
            raise InputError(f"The environment has its own `act`, but {cls.__name__} trades weights. Leave `act` out.")
        if setup.history != cls._untrained(params).history:
            raise InputError(f"The environment has another `history`. Set history = {setup.history} in {cls.__name__}.")
        if (setup.observe is returns_and_weights) != (cls.observe is GymAgent.observe):
            raise InputError(f"The environment and {cls.__name__} observe otherwise. Give both the same `observe`.")
        training = Training(short_name(cls), setup.panel, setup.first_row)
        facts = _facts_of(setup.panel.symbols, setup.history)
        return training.model(params, range(0), {"seed0": to_predictor(learner)}, facts=facts)

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        super().prepare(market, interval, symbols)
        self.check_training(self.params, market, symbols)
        facts = read_facts(self.model, _Facts)
        if list(symbols) != facts.symbols:
            how = "in another order" if sorted(symbols) == sorted(facts.symbols) else "which are other symbols"
            raise InputError(
                f"The policy was trained on {join_names(facts.symbols)}, and is given {join_names(symbols)}, {how}. It "
                "knows a symbol only by its place, so give the former in their order, with --symbols or `symbols`."
            )
        if facts.history != self.history:
            raise InputError(f"The policy was trained with history = {facts.history}. Set that, or train it again.")
        seeds = self.model.manifest.seeds[self.model.select_seeds(self.params.seed)]
        self._policies = [self.model.predictor(f"seed{seed}") for seed in seeds]
        if any(policy.outputs != len(symbols) for policy in self._policies):
            raise InputError(WEIGHTS_MISMATCH)

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        observation = self.observe(market, account)
        action = np.mean([_action(policy, observation) for policy in self._policies], axis=0)
        decision = decision_of(action, market, self.params.shorts)
        decision.note, decision.because = "follow the policy", {"action": action}
        return decision


def _facts_of(symbols: tuple[str, ...], history: int) -> dict[str, Any]:
    return {"symbols": list(symbols), "history": history, "summary": f"Its policy trades {join_names(symbols)}."}


def _action(policy: Predictor, observation: np.ndarray) -> np.ndarray:
    return policy.predict(np.asarray(observation, np.float32).reshape(1, -1)).ravel()


def _episode_return(policy: Predictor, env: TradingEnv) -> float:
    observation, start = env.reset()
    while True:
        observation, _, is_ruined, has_ended, info = env.step(_action(policy, observation))
        if is_ruined or has_ended:
            return info["equity"] / start["equity"] - 1
