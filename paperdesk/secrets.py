"""This module keeps tokens and passwords out of messages, logs and the ledger."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

HIDDEN = "***"
_SECRET_NAME = re.compile(r"(^|_)(api_?key|key|token|secret|password|urls?)$", re.IGNORECASE)
_URL = re.compile(r"\b([a-z][a-z0-9+]*://)[^\s'\"]+", re.IGNORECASE)
_MIN_SECRET_LENGTH = 6  # a shorter one would blank out ordinary words


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def without_secrets(settings: Any) -> Any:
    """Return a copy of nested settings in which the text under keys such as `token` or `password` is masked."""
    if not isinstance(settings, Mapping):
        return settings
    return {
        name: HIDDEN if is_secret(name) and isinstance(value, str | list) else without_secrets(value)
        for name, value in settings.items()
    }


def with_secrets(stored: Any, current: Any) -> Any:
    """Return stored settings with each masked value restored from the current settings."""
    if isinstance(stored, Mapping) and isinstance(current, Mapping):
        return {name: with_secrets(value, current.get(name)) for name, value in stored.items()}
    return current if stored == HIDDEN else stored


class Redactor:
    """A function that masks, in any text, the secret values of the settings and everything after a URL's scheme."""

    def __init__(self, settings: BaseModel) -> None:
        self._secrets = sorted(set(_secrets_in(settings.model_dump(), False)), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return _URL.sub(rf"\1{HIDDEN}", text)


def _secrets_in(value: Any, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in(item, is_secret(str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, secret)
    elif isinstance(value, SecretStr):
        yield from _secrets_in(value.get_secret_value(), True)
    elif secret and isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH:
        yield value
