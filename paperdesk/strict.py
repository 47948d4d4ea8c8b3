"""Settings that reject what they do not know, and say how to fix it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .errors import InputError, suggest
from .secrets import HIDDEN, is_secret

Settings = TypeVar("Settings", bound=BaseModel)
_LONGEST_VALUE = 200  # characters in a message


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        closed = isinstance(given, Mapping) and cls.model_config.get("extra") == "forbid"
        for key in given if closed else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {_shown(key)}. {suggest(str(key), cls.model_fields)}")
        return given

    def relative_to(self, folder: Path) -> Self:
        """The same settings, with each path read from `folder`."""
        paths = {name: folder / value.expanduser() for name, value in self if isinstance(value, Path)}
        return self.model_copy(update=paths)


def validated(kind: type[Settings], given: Mapping[str, Any], place: str) -> Settings:
    """Build settings from what a user typed at `place`."""
    try:
        return kind(**given)
    except ValidationError as error:
        raise InputError(_explain(error, place)) from None


def _shown(value: Any) -> str:
    try:
        text = repr(value)
    except (RecursionError, ValueError):  # nested without end, or a number of thousands of digits
        return "…"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _explain(error: ValidationError, place: str) -> str:
    fault = error.errors()[0]
    key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
    if fault["type"] == "missing":
        return f"{place}: {key} is missing. Add it."
    if fault["type"] == "value_error":
        return f"{place}: {key + ': ' if key else ''}{fault['msg'].removeprefix('Value error, ')}"
    value = HIDDEN if any(is_secret(str(part)) for part in fault["loc"]) else _shown(fault["input"])
    return f"{place}: {key} = {value}. {fault['msg'].replace('Input', 'It', 1)}."
