"""Settings: their strict base class, the errors for invalid ones, and ranges to search."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator, model_validator

from .errors import InputError, suggest
from .input_limits import TOO_DEEP, is_too_deep, locate, path_problem
from .redaction import remember_secrets
from .secrets import HIDDEN, declared_secrets, is_secret, without_secrets

Settings = TypeVar("Settings", bound=BaseModel)
_MAX_VALUE_LENGTH = 200  # characters in a message


def _split_names(value: Any) -> Any:
    """Turn a list, comma-separated text or one number (as A-share codes are often typed) into a list of names."""
    if isinstance(value, str):
        return [name.strip() for name in re.split("[,;，；]", value) if name.strip()]
    if type(value) is int:
        return [str(value)]
    return [str(name).strip() for name in value] if isinstance(value, list) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]  # a list, or text with commas


class StrictModel(BaseModel):
    """Immutable settings that reject unknown keys, infinity and NaN, and accept a choice in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    may_hold_secrets: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config.get("extra") == "forbid":
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {_short_repr(key)}. {suggest(str(key), cls.model_fields)}")
        return values

    @model_validator(mode="before")
    @classmethod
    def _ignore_case_of_choices(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        choices = _choices_by_field(cls)
        return {key: match_case(value, choices[key]) if choices.get(key) else value for key, value in values.items()}

    @model_validator(mode="before")
    @classmethod
    def _refuse_deep_nesting(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if is_too_deep(value):
                raise ValueError(f"{key}: {TOO_DEEP}")
        return values

    @field_validator("*")
    @classmethod
    def _refuse_impossible_paths(cls, value: Any) -> Any:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Path) and (problem := path_problem(item)):
                raise ValueError(problem)
        return value

    def relative_to(self, folder: Path) -> Self:
        """Return a copy of the settings in which relative paths start from `folder`."""
        paths = {name: locate(value, folder, name) for name, value in self if isinstance(value, Path)}
        return self.model_copy(update=paths)


def validated(settings_cls: type[Settings], values: Mapping[str, Any], place: str, remedy: str = "") -> Settings:
    """Return settings built from `values`, or raise an InputError with `place` (where they were typed) and `remedy`.

    All settings pass through here, so this is where the process learns which secrets to keep out of its messages.
    """
    declared = declared_secrets(settings_cls)
    settings = None
    try:
        settings = settings_cls(**values)
        return settings
    except ValidationError as error:
        if not remedy and error.errors()[0]["type"] == "missing":
            remedy = "Add it."
        raise InputError(f"{_explain(error, place, declared)} {remedy}".rstrip()) from None
    finally:
        if getattr(settings_cls, "may_hold_secrets", True):
            remember_secrets(values if settings is None else settings, declared)


def match_case(value: Any, choices: Collection[str]) -> Any:
    """Respell a value, or each of a list, in the letter case that it has in `choices`. Others are left unchanged."""
    if isinstance(value, list | tuple):
        return [match_case(item, choices) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str) or value in choices:
        return value
    return next((choice for choice in choices if choice.lower() == value.lower()), value)


@cache
def _choices_by_field(settings_cls: type[BaseModel]) -> dict[str, list[str]]:
    def choices(annotation: Any) -> list[str]:
        if get_origin(annotation) is Literal:
            return [choice for choice in get_args(annotation) if isinstance(choice, str)]
        return [choice for part in get_args(annotation) for choice in choices(part)]

    return {name: choices(field.annotation) for name, field in settings_cls.model_fields.items()}


def _short_repr(value: Any) -> str:
    try:
        text = repr(value)
    except (RecursionError, ValueError):  # nested without end, or a number of thousands of digits
        return "…"
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…"


def _explain(error: ValidationError, place: str, declared: Collection[str]) -> str:
    fault = error.errors()[0]
    key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
    if fault["type"] == "missing":
        return f"{place}: {key} is missing."
    if fault["type"] == "value_error":
        return f"{place}: {key + ': ' if key else ''}{fault['msg'].removeprefix('Value error, ')}"
    is_hidden = any(is_secret(part, declared) for part in fault["loc"])
    value = HIDDEN if is_hidden else _short_repr(without_secrets(fault["input"], declared))
    return f"{place}: {key} = {value}. {fault['msg'].replace('Input', 'It', 1)}."


@dataclass(frozen=True)
class Range:
    """The span in which `tune` searches a parameter, ends included. If both ends are ints, it tries whole numbers."""

    low: float
    high: float
    log: bool = False  # search on a logarithmic scale


Ranges = Mapping[str, Range | Sequence[Any]]  # for each parameter, a Range or a list of choices
