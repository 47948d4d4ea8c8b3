"""The parameters of the minute agent."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from paperdesk import LearningAgent, Range
from paperdesk.learning.settings import DQNSettings, EpisodeLength

_SOURCE_DESIGN = {"drifts": False, "indicator_scale": 1.0, "demean": False, "keep": "best", "min_t": None}


class MinuteParams(LearningAgent.Params, DQNSettings):
    """The size of the minute agent's network, its trading rules, its reward, and how it learns."""

    window: int = Field(6, ge=2, le=64)  # bars that the network sees
    drifts: bool = True  # it also sees six averages of the returns, in units of their noise
    indicator_scale: float = Field(0.1, ge=0, le=1)  # of the bars and indicators; small, so that it fits less noise
    cells: int = Field(16, ge=1, le=512)  # units of the LSTM
    hidden: int = Field(16, ge=1, le=512)  # units of the dense layer after the LSTM
    dropout: float = Field(0.0, ge=0, lt=1)  # the share of units dropped in training
    head: Literal["holding", "plain"] = "holding"  # the holding head, or one output for each action

    hold: Literal["flat", "keep"] = "flat"  # what the third action does
    bell: NonNegativeInt | None = 5  # minutes before the close from which it is flat; none to hold overnight
    min_order: PositiveInt | None = None  # a repeated buy or sell invests idle cash worth at least this many shares
    entry: Literal["market", "limit"] = "market"  # `limit` opens a position only at the last close or better
    min_t: float | None = Field(1.0, ge=0, le=100)  # it stays flat unless its validation returns had this t-statistic

    reward: Literal["return", "value"] = "return"  # the change in value, in units of a bar's usual move or unscaled
    demean: bool = True  # the reward leaves out a symbol's mean return in training, unless that is beyond chance
    accounts: int = Field(128, ge=1, le=4_096)  # simulated accounts that each seed trains on at once
    episode: EpisodeLength | None = 100  # bars, from a random one; without it, the accounts share one pass
    validation_share: float = Field(0.25, ge=0, lt=1)  # the last part of the span, on which it does not learn
    # The best round of a faint edge is often a lucky early one, whose values are still too small to pay for a trade.
    keep: Literal["last", "best"] = "last"  # the last round's weights, or those that did best in validation
    sharpe_of: Literal["bars", "days"] = "bars"  # with keep=best, the returns whose Sharpe ratio chooses the round

    double: bool = True
    loss: Literal["squared", "log-cosh"] = "log-cosh"  # log-cosh keeps a few wild minutes from deciding the fit
    batch: int = Field(512, ge=1, le=8_192)
    memory: int = Field(256_000, ge=1, le=5_000_000)  # all the transitions of the default rounds
    discount: float = Field(0.99, ge=0, lt=1)
    epsilon: float = Field(0.8, ge=0, le=1)
    averaging: PositiveInt | None = 50  # a slower target would pass rewards back over too few bars
    warm_up: NonNegativeInt = 20
    rounds: PositiveInt = 20
    patience: PositiveInt = 20  # with keep=best, the rounds without a better validation after which a seed stops

    free: ClassVar[tuple[str, ...]] = ("seed", "min_order", "entry", "min_t")
    adjustable: ClassVar[tuple[str, ...]] = (*DQNSettings.adjustable, "dropout", "sharpe_of")
    quick_training: ClassVar[Any] = {"rounds": 3, "accounts": 32, "batch": 64, "learning_rate": 0.005, "min_t": None}
    ranges: ClassVar[Any] = {
        "learning_rate": Range(1e-5, 1e-2, log=True),
        "discount": Range(0.8, 0.999),
        "dropout": Range(0.0, 0.5),
        "batch": Range(32, 1_024, log=True),
    }
    presets: ClassVar[Any] = {
        "paper": {
            **_SOURCE_DESIGN,
            "window": 21, "cells": 35, "hidden": 16, "dropout": 0.2, "head": "plain",
            "hold": "keep", "min_order": 100, "bell": None, "reward": "value", "episode": None, "sharpe_of": "days",
            "loss": "squared", "batch": 64, "discount": 0.95, "learning_rate": 0.001,
            "prioritised": True, "averaging": None, "memory": 100_000, "epsilon": 0.1, "rounds": 50, "patience": 6,
            # A step is 32 transitions and one update.
            "accounts": 32, "epsilon_steps": 3_125, "target_every": 32, "beta_steps": 30_000,
        }
    }  # fmt: skip

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return _SOURCE_DESIGN | super().migrated(stored)

    def accepts(self, validation_t: float | None) -> bool:
        """Return whether a model with this t-statistic may trade. One that was never validated may."""
        return self.min_t is None or validation_t is None or validation_t >= self.min_t

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        if self.dueling and self.head == "holding":
            raise ValueError("the holding head has no dueling form. Set head=plain, or leave out dueling.")
        return self
