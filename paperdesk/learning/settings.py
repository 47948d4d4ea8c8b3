"""The learners' settings. An agent's parameters inherit them and change the defaults, without importing torch."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..agent import AdjustableSettings
from ..settings import StrictModel

EpisodeLength = Annotated[int, Field(ge=1, le=10_000)]  # steps


class GradientSettings(StrictModel):
    """The hyperparameters of REINFORCE, A2C, PPO, TRPO and discrete SAC."""

    learning_rate: PositiveFloat = 0.001  # the optimiser's step size
    discount: float = Field(1.0, ge=0, le=1)  # the weight of a reward one step later
    gae: float = Field(0.95, ge=0, le=1)  # GAE's lambda: from one-step advantages at 0 to whole returns at 1
    entropy: NonNegativeFloat = 0.01  # the weight of the entropy bonus, which keeps the policy exploring
    value_weight: NonNegativeFloat = 0.5  # the weight of the value function's error in the loss
    clip_norm: PositiveFloat = 0.5  # the largest norm of a gradient
    normalise: bool = True  # give a rollout's advantages mean 0 and deviation 1

    batch: PositiveInt = 128  # rows of a rollout in one gradient step, where an algorithm takes several
    epochs: PositiveInt = 4  # passes over a rollout, where an algorithm takes several gradient steps
    clip: PositiveFloat = 0.2  # PPO: how far an action's probability may move, as a fraction
    kl_limit: PositiveFloat = 0.01  # TRPO: the largest KL divergence of one update


class DQNSettings(AdjustableSettings):
    """The hyperparameters of deep Q-learning: its variant, optimiser, exploration and duration."""

    double: bool = False  # the online network picks the next action, and the target network values it
    dueling: bool = False  # Q = value + advantage - mean advantage
    prioritised: bool = False  # replay transitions with large TD errors more often

    loss: Literal["squared", "log-cosh"] = "squared"  # the measure of the TD error
    optimiser: Literal["adam", "sgd"] = "adam"  # Adam, or plain gradient descent
    learning_rate: PositiveFloat = 0.001  # the optimiser's step size
    weight_decay: float = Field(0, ge=0, le=10)  # how strongly each update shrinks the weights
    discount: float = Field(0.9, ge=0, lt=1)  # the weight of a reward one step later
    clip_norm: PositiveFloat = 10.0  # the largest norm of a gradient
    batch: int = Field(32, ge=1, le=8_192)  # transitions in one update
    memory: int = Field(50_000, ge=1, le=5_000_000)  # the replay buffer's transitions, for each seed
    target_every: PositiveInt = 200  # updates between copies to the target network
    averaging: PositiveInt | None = None  # if set, the target network averages about so many updates, and trades
    update_every: PositiveInt = 1  # steps between updates
    updates: int = Field(1, ge=1, le=1_000)  # gradient steps in a row, each time that an update is due

    warm_up: NonNegativeInt = 200  # steps of random actions before the first update
    epsilon: float = Field(0.1, ge=0, le=1)  # the chance of a random action, once it has fallen from 1
    epsilon_steps: NonNegativeInt = 0  # steps over which the chance of a random action falls
    beta_steps: PositiveInt = 10_000  # over which the importance-sampling exponent rises from 0.4 to 1

    rounds: PositiveInt = 40  # the most rounds; each is one episode for every account, and then a validation
    steps: PositiveInt | None = None  # instead of `rounds`: end with the round that reaches this many
    episodes: PositiveInt | None = None  # instead of either: end with the round in which each seed has played so many
    patience: PositiveInt = 10  # rounds without a better validation score, after which a seed stops

    # These may change when a checkpoint is resumed. The others define the network and the replay buffer's contents.
    adjustable: ClassVar[tuple[str, ...]] = (
        "double", "loss", "learning_rate", "weight_decay", "discount", "clip_norm", "batch", "target_every",
        "update_every", "updates", "warm_up", "epsilon", "epsilon_steps", "beta_steps", "patience",
    )  # fmt: skip
