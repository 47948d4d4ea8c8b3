"""The settings of retraining that the daemon and `evaluate` share. It loads no pandas, since `status` reads them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, model_validator

from ..market.times import DAY
from ..settings import StrictModel

PROMOTED, FAILED = "promoted", "failed"  # verdicts on a challenger, beside the gate's own
_GATE_KEYS = frozenset({"level", "test_days", "shadow_days"})
_DAILY_TRAIN_DAYS, _INTRADAY_TRAIN_DAYS = 6 * 365, 120
_DAILY_TEST_DAYS, _INTRADAY_TEST_DAYS = 90, 14


class RetrainPolicy(StrictModel):
    """When a new model is trained, and on what condition it replaces the one that trades."""

    policy: Literal["rolling", "gate"] = "rolling"
    every_days: PositiveInt | None = None  # without it, only on request, or in `evaluate` before each fold
    test_days: PositiveInt | None = None  # over which both models are replayed; by default 90, or 14 if intraday
    level: Annotated[float, Field(gt=0, le=0.5)] = 0.1  # the highest p-value that passes the gate

    @model_validator(mode="before")
    @classmethod
    def _gate_if_its_keys_are_set(cls, values: Any) -> Any:
        return {"policy": "gate", **values} if isinstance(values, Mapping) and _GATE_KEYS & set(values) else values

    def days_tested(self, interval: int) -> int:
        return self.test_days or (_DAILY_TEST_DAYS if interval == DAY else _INTRADAY_TEST_DAYS)


def days_trained(train_days: int | None, interval: int) -> int:
    """Return the calendar days that a model learns from: `train_days`, or else the default for bars of this length."""
    return train_days or (_DAILY_TRAIN_DAYS if interval == DAY else _INTRADAY_TRAIN_DAYS)
