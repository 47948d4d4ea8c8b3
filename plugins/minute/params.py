"""The minute agent's settings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from paperdesk import LearningAgent
from paperdesk.learning.settings import DQNSettings


class MinuteParams(LearningAgent.Params, DQNSettings):
    # What the network sees: each window as z-scores of its own, or each bar in units of the recent volatility.
    normalise: Literal["volatility", "window"] = "volatility"
    window: int = Field(8, ge=2, le=64)

    cells: int = Field(16, ge=1, le=512)
    hidden: int = Field(16, ge=1, le=512)
    dropout: float = Field(0.0, ge=0, lt=1)
    head: Literal["holding", "plain"] = "holding"

    hold: Literal["flat", "keep"] = "flat"  # what the third action does
    bell: NonNegativeInt | None = 5  # minutes before the close from which it is flat; none to hold overnight
    min_order: PositiveInt = 100  # shares; idle cash that buys fewer stays idle

    # The change in the account's value, in units of a bar's usual move or unscaled.
    reward: Literal["return", "value"] = "return"
    accounts: int = Field(128, ge=1, le=4_096)  # for each seed
    episode: PositiveInt | None = 100  # bars, from a random one; without it, the accounts share one pass
    validation_share: float = Field(0.25, ge=0, lt=1)
    sharpe_of: Literal["bars", "days"] = "bars"  # the returns whose Sharpe ratio chooses the best round

    double: bool = True
    prioritised: bool = False
    batch: int = Field(256, ge=1, le=8_192)
    discount: float = Field(0.9, ge=0, lt=1)
    epsilon: float = Field(0.8, ge=0, le=1)
    averaging: PositiveInt | None = 200
    weight_decay: NonNegativeFloat = 0.1
    warm_up: NonNegativeInt = 20
    rounds: PositiveInt = 50

    free: ClassVar[tuple[str, ...]] = ("seed", "min_order")
    adjustable: ClassVar[tuple[str, ...]] = (*DQNSettings.adjustable, "dropout", "sharpe_of")
    presets: ClassVar[Any] = {
        "paper": {
            "normalise": "window", "window": 21, "cells": 35, "hidden": 16, "dropout": 0.2, "head": "plain",
            "hold": "keep", "bell": None, "reward": "value", "episode": None, "sharpe_of": "days",
            "double": True, "prioritised": True, "batch": 64, "discount": 0.95, "learning_rate": 0.001,
            "weight_decay": 0, "averaging": None, "memory": 100_000, "epsilon": 0.1, "rounds": 50, "patience": 6,
            # A step is 32 transitions and one update.
            "accounts": 32, "epsilon_steps": 3_125, "target_every": 32, "beta_steps": 30_000,
        }
    }  # fmt: skip

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.dueling and self.head == "holding":
            raise ValueError("the holding head has no dueling form. Set head=plain, or leave out dueling.")
        return self
