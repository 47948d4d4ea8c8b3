"""The parameters of the scores agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from paperdesk import Agent
from paperdesk.formulas.dialects import Dialect
from paperdesk.portfolio.params import PortfolioParams
from paperdesk.settings import Names

_CHECKED_FORMULA = "Rank(Mean(close, 5) / Mean(close, 20))"
_NEUTRAL = ("industry", "size")
_KEYS_OF = {"formula": ("dialect", "lenient"), "file": ("column", "valid_days")}


class ScoresParams(Agent.Params, PortfolioParams):
    """Where the scores come from, what is taken out of them, and the portfolio that is built on them."""

    formula: str | None = Field(None, min_length=1)  # a formula that gives the scores, instead of `file`
    dialect: Dialect | None = None  # whose meaning an operator with several readings has
    lenient: bool = False  # a window need only be over half full

    file: Path | None = None  # a file with date, symbol and score, instead of `formula`
    column: str | None = Field(None, min_length=1)  # the heading of the scores, if several columns could hold them
    valid_days: int = Field(45, ge=0, le=36_500)  # calendar days after its date for which a score stands

    neutral: Names = ()  # industry, size or both, which are taken out of the scores
    unscored: Literal["sell", "keep"] = "sell"  # a holding that trades and has no score, while others have one

    @classmethod
    def for_check(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return given if given.get("formula") or given.get("file") else {**given, "formula": _CHECKED_FORMULA}

    @field_validator("neutral")
    @classmethod
    def _check_neutral(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name.lower() not in _NEUTRAL:
                raise ValueError(f"{name[:40]!r} is neither industry nor size. Give one of those, or both.")
        return tuple(name for name in _NEUTRAL if name in map(str.lower, names))

    @model_validator(mode="before")
    @classmethod
    def _read_none_as_no_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"neutral": ()} if values.get("neutral", ()) is None else values

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if self.formula and self.file:
            raise ValueError("both formula and file are given. Keep one of them.")
        if not (self.formula or self.file):
            raise ValueError(
                'scores needs a formula or a file. Set one, as in formula="-Sum(returns, 5)" or file=scores.csv.'
            )
        unused = "file" if self.formula else "formula"
        for key in _KEYS_OF[unused]:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} applies only to a {unused}. Leave it out.")
        return self
