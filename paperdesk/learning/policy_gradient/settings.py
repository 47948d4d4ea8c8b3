"""The policy-gradient learners' settings. An agent's parameters can inherit them without importing torch."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...settings import StrictModel


class GradientSettings(StrictModel):
    """The hyperparameters of REINFORCE, A2C, PPO, TRPO and discrete SAC."""

    learning_rate: PositiveFloat = 0.001
    discount: float = Field(1.0, ge=0, le=1)
    gae: float = Field(0.95, ge=0, le=1)  # GAE's lambda: from one-step advantages at 0 to whole returns at 1
    entropy: NonNegativeFloat = 0.01  # the weight of the entropy bonus, which keeps the policy exploring
    value_weight: NonNegativeFloat = 0.5
    clip_norm: PositiveFloat = 0.5
    normalise: bool = True  # give a rollout's advantages mean 0 and deviation 1

    batch: PositiveInt = 128  # rows of a rollout in one gradient step, where an algorithm takes several
    epochs: PositiveInt = 4  # passes over a rollout, in those algorithms
    clip: PositiveFloat = 0.2  # PPO: how far an action's probability may move, as a fraction
    kl_limit: PositiveFloat = 0.01  # TRPO: the largest KL divergence of one update
