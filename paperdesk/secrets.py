"""Which settings are secrets, and copies of settings with their secrets masked or filled in again."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

HIDDEN = "***"
URL = re.compile(r"(?<![a-z0-9+])([a-z][a-z0-9+]{0,30}://)([^\s'\"]+)", re.IGNORECASE)

_MASKS = HIDDEN, "*" * 10  # the second is pydantic's
_SECRET_TYPES = Secret, SecretBytes, SecretStr
_MAX_DEPTH = 50  # of tables and lists, since settings may be nested without end
_LOGIN = re.compile(r"[^\s:@/]+:[^\s/]+@[\w.-]+(:\d+)?/?")  # USER:PASSWORD@HOST, without a scheme

# These match a name once it is in lower case, with an underscore between its words.
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[-. ]")
_SECRET_NAME = re.compile(
    r"""
    (secret|password|passwd|pass_?phrase|passcode|credential)s?(_|\d|$)
    | (api|access|app|auth|private|secret|licen[cs]e)_?(key|token)s?(_|\d|$)
    | (token | (^|_)(key|pass|pwd|pin|creds|o?auth|authori[sz]ation|bearer|cookies?|jwt|dsn|webhooks?|ur[il]s?))
      (_(id|code|header|string|value))? (_?\d+)? $
    """,
    re.VERBOSE,
)
_ORDINARY_NAME = re.compile(
    r"""
    (^|_)(
        (sort|sorting|group|groupby|rank|ranking|order|by|join|merge|index|partition|cache|column|field|feature)_key
        | (per|base|quote|pad|bos|eos|unk|sep|mask|stop)_token
        | (low|high|band|first|second|single|one|two|multi|per|forward|backward)_pass
    )$
    """,
    re.VERBOSE,
)


def is_secret(name: object, declared: Collection[str] = ()) -> bool:
    """Return whether a setting is a secret by its name, or as one of those `declared` as secrets by their type."""
    words = _WORD_BREAK.sub("_", str(name)).lower()
    return name in declared or bool(_SECRET_NAME.search(words) and not _ORDINARY_NAME.search(words))


@cache
def declared_secrets(settings_cls: type[BaseModel]) -> frozenset[str]:
    """Return the names of the fields, in a class of settings or in those nested in it, whose type has a SecretStr."""
    names: set[str] = set()
    classes = [settings_cls]
    for current in classes:
        for name, field in current.model_fields.items():
            for kind in _classes_in(field.annotation):
                if issubclass(kind, _SECRET_TYPES):
                    names.add(name)
                elif issubclass(kind, BaseModel) and kind not in classes:
                    classes.append(kind)
    return frozenset(names)


def _classes_in(annotation: Any) -> Iterator[type]:
    if isinstance(kind := get_origin(annotation) or annotation, type):
        yield kind
    for argument in get_args(annotation):
        yield from _classes_in(argument)


def find_secrets(settings: Any, declared: Collection[str] = ()) -> Iterator[tuple[str, str | int | float]]:
    """Yield each secret text or number in nested settings, after its dotted path."""
    pending: list[tuple[tuple[Any, ...], Any, bool]] = [((), settings, False)]
    for path, value, secret in pending:
        if len(path) > _MAX_DEPTH:
            continue
        if isinstance(value, _SECRET_TYPES):
            pending.append((path, value.get_secret_value(), True))
        elif isinstance(value, bytes):
            pending.append((path, value.decode(errors="replace"), secret))
        elif isinstance(value, BaseModel):
            pending += [((*path, name), item, secret or is_secret(name, declared)) for name, item in value]
        elif isinstance(value, Mapping):
            for name, item in value.items():
                # The key of a whole class of settings is a name that the user chose, such as an account's.
                by_name = not isinstance(item, BaseModel) and is_secret(name, declared)
                pending.append(((*path, name), item, secret or by_name))
        elif isinstance(value, list | tuple):
            pending += [((*path, number), item, secret) for number, item in enumerate(value)]
        elif isinstance(value, str | int | float):
            if _holds_secret(value, secret) and value not in _MASKS:
                yield ".".join(map(str, path)), value
        elif hasattr(value, "unicode_string"):  # one of pydantic's URL types
            pending.append((path, str(value), secret))


def without_secrets(settings: Any, declared: Collection[str] = (), _depth: int = 0) -> Any:
    """Return a copy of nested settings with "***" for each secret, be it text, a number, a list or a table."""
    if _depth > _MAX_DEPTH:
        return settings
    if isinstance(settings, Mapping):
        return {
            name: HIDDEN
            if _holds_secret(value, is_secret(name, declared))
            else without_secrets(value, declared, _depth + 1)
            for name, value in settings.items()
        }
    if isinstance(settings, list):
        return [without_secrets(item, declared, _depth + 1) for item in settings]
    return HIDDEN if _holds_secret(settings, False) else settings


def _holds_secret(value: Any, has_secret_name: bool) -> bool:
    if isinstance(value, str) and (value in _MASKS or URL.search(value) or _LOGIN.fullmatch(value)):
        return True
    return has_secret_name and value is not True and bool(value)  # neither a switch nor an unset value


def with_secrets(stored: Any, current: Any) -> Any:
    """Return a copy of the `stored` settings in which each "***" is replaced by its value in `current`, if any."""
    if isinstance(stored, Mapping) and isinstance(current, Mapping):
        return {name: with_secrets(value, current.get(name, value)) for name, value in stored.items()}
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        return list(map(with_secrets, stored, current))
    return current if is_masked(stored) else stored


def is_masked(value: Any, _depth: int = 0) -> bool:
    """Return whether a value is "***", or is a table or list that has one in it."""
    if isinstance(value, dict | list) and _depth < _MAX_DEPTH:
        return any(is_masked(item, _depth + 1) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value == HIDDEN
