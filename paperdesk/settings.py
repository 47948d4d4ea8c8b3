"""Settings that reject what they do not know, and say how to fix it."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from .errors import InputError, suggest
from .secrets import HIDDEN, is_secret

Settings = TypeVar("Settings", bound=BaseModel)
_LONGEST_VALUE = 200  # characters in a message


def _names(given: Any) -> Any:
    """A list, or names with commas between them. A-share codes are often typed as numbers."""
    if isinstance(given, str):
        return [name.strip() for name in re.split("[,;，；]", given) if name.strip()]
    if type(given) is int:
        return [str(given)]
    return [str(name).strip() for name in given] if isinstance(given, list) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]  # a list, or text with commas


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        closed = isinstance(given, Mapping) and cls.model_config.get("extra") == "forbid"
        for key in given if closed else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {_shown(key)}. {suggest(str(key), cls.model_fields)}")
        return given

    @model_validator(mode="before")
    @classmethod
    def _ignore_case_of_choices(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        choices = _choices_by_field(cls)
        return {key: as_listed(value, choices[key]) if choices.get(key) else value for key, value in given.items()}

    def relative_to(self, folder: Path) -> Self:
        """The same settings, with each path read from `folder`."""
        paths = {name: folder / value.expanduser() for name, value in self if isinstance(value, Path)}
        return self.model_copy(update=paths)


def validated(kind: type[Settings], given: Mapping[str, Any], place: str, remedy: str = "") -> Settings:
    """Build settings from what a user typed at `place`."""
    try:
        return kind(**given)
    except ValidationError as error:
        if not remedy and error.errors()[0]["type"] == "missing":
            remedy = "Add it."
        raise InputError(f"{_explain(error, place)} {remedy}".rstrip()) from None


def as_listed(value: Any, choices: Collection[str]) -> Any:
    """A choice, or a list of them, in the letter case of `choices`. Anything else stays as it is."""
    if isinstance(value, list | tuple):
        return [as_listed(each, choices) if isinstance(each, str) else each for each in value]
    if not isinstance(value, str) or value in choices:
        return value
    return next((choice for choice in choices if choice.lower() == value.lower()), value)


@cache
def _choices_by_field(kind: type[BaseModel]) -> dict[str, list[str]]:
    def choices(annotation: Any) -> list[str]:
        if get_origin(annotation) is Literal:
            return [choice for choice in get_args(annotation) if isinstance(choice, str)]
        return [choice for part in get_args(annotation) for choice in choices(part)]

    return {name: choices(field.annotation) for name, field in kind.model_fields.items()}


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
        return f"{place}: {key} is missing."
    if fault["type"] == "value_error":
        return f"{place}: {key + ': ' if key else ''}{fault['msg'].removeprefix('Value error, ')}"
    value = HIDDEN if any(is_secret(str(part)) for part in fault["loc"]) else _shown(fault["input"])
    return f"{place}: {key} = {value}. {fault['msg'].replace('Input', 'It', 1)}."
