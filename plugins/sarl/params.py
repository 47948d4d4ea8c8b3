"""The sarl agent's settings."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from paperdesk import LearningAgent, Range

_Signal = Annotated[
    Literal["auto", "none", "prices", "news", "text", "simulated"],
    BeforeValidator(lambda name: "none" if name is None else name),  # as `--set` reads that word
]


class SarlParams(LearningAgent.Params):
    """The settings of the sarl agent: its signal, the signal's classifier, its policy, and how it trades."""

    # The signal.
    signal: _Signal = "auto"  # what predicts the next move; `auto` is `news` if there is enough, or else `prices`
    embeddings: Path | None = None  # for `news`: a GloVe, word2vec or fastText file
    pretrained: bool = False  # for `news` without `embeddings`: download word vectors, instead of learning them
    phrases: bool = False  # for `news`: read the frequent phrases of the training span as single words
    encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"  # for `text`: a name or a folder
    accuracy: float = Field(0.7, ge=0, le=1)  # for `simulated`: the share of labels that are right
    density: float | None = Field(0.5, ge=0, le=1)  # for `simulated`: the share of bars with one; none: as the news
    news_bars: int = Field(12, ge=1, le=1_000)  # the bars over which a news signal is averaged

    # Its classifier.
    labels: Literal["fills", "closes"] = "fills"  # the move from the next fill to the one after, or from this close
    false_words: float = Field(0.1, gt=0, le=1)  # the false discovery rate among the words that are used
    hidden: int = Field(16, ge=1, le=512)  # units in the LSTM
    folds: int = Field(5, ge=2, le=50)  # parts of the span, each predicted from those before it
    classifier_steps: int = Field(300, ge=1, le=100_000)  # the most gradient steps in each fold
    classifier_rate: float = Field(0.002, gt=0, le=1)  # the classifier's learning rate

    # What the policy sees, and how it learns.
    inputs: Literal["scaled", "paper"] = "scaled"  # scaled inputs, or the source's own
    window: int = Field(31, ge=3, le=256)  # bars of prices that the policy sees
    algorithm: Literal["dpg", "ppo", "reinforce"] = "dpg"  # the policy gradient method
    learning_rate: float = Field(0.01, gt=0, le=1)  # the policy's learning rate
    batch: int = Field(109, ge=2, le=1_024)  # consecutive bars in one gradient step
    recency: float = Field(5e-5, gt=0, lt=1)  # p of the geometric distance from a batch to the newest bar
    doubt: NonNegativeFloat = 50.0  # L2 on the layers that read prices, divided by the number of training bars
    decay: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0, 0, 0)  # more L2, for each of the three
    commission: float | None = Field(None, ge=0, le=0.1)  # to learn with, instead of the account's own costs
    steps: PositiveInt = 4_000  # the most gradient steps of the policy
    check_every: PositiveInt = 250  # steps between validations
    patience: PositiveInt = 6  # validations without a better return, after which a seed stops
    validation_share: float = Field(0.1, ge=0, lt=1)  # the last part of the span, which chooses the best step
    evidence: float = Field(2.5, ge=0, le=100)  # standard errors by which a policy must beat a simpler one

    # How it trades.
    band: float = Field(1.5, ge=0, le=100)  # a weight may drift by this share of itself, times its cost's cube root
    min_trade: float = Field(0.02, ge=0, le=1)  # the smallest change worth making, as a share of an equal weight
    online_steps: int = Field(0, ge=0, le=1_000)  # updates after each bar
    online_bars: int = Field(256, ge=4, le=4_096)  # the newest bars, on which those updates are made
    online_rate: float = Field(0.00028, gt=0, le=1)  # the learning rate of the updates after each bar

    free: ClassVar[Any] = ("seed", "band", "min_trade", "online_steps", "online_bars", "online_rate", "embeddings")
    quick_training: ClassVar[Any] = {"folds": 2, "classifier_steps": 20, "steps": 50}
    ranges: ClassVar[Any] = {
        "learning_rate": Range(3e-4, 3e-2, log=True),
        "doubt": Range(1.0, 500.0, log=True),
        "window": Range(10, 60),
        "band": Range(0.3, 5.0, log=True),
    }
    presets: ClassVar[Any] = {
        "paper": {
            "pretrained": True,
            "labels": "closes",
            "false_words": 1.0,
            "hidden": 64,
            "classifier_rate": 0.001,
            "inputs": "paper",
            "learning_rate": 0.00028,
            "doubt": 0.0,
            "decay": (0.0, 5e-9, 5e-8),
            "commission": 0.0025,
            "steps": 80_000,
            "check_every": 4_000,
            "patience": 20,
            "evidence": 0.0,
            "band": 0.0,
            "min_trade": 0.0,
            "online_steps": 85,
            "online_bars": 1_024,
        }
    }

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {"pretrained": False, "evidence": 0.0, "band": 0.0} | super().migrated(stored)
