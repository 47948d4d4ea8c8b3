"""Keeping tokens and passwords out of messages, logs and the ledger."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

HIDDEN = "***"
_SECRET_NAME = re.compile(r"(^|_)(api_?key|key|token|secret|password|urls?)$", re.IGNORECASE)
_URL = re.compile(r"\b([a-z][a-z0-9+]*://)[^\s'\"]+", re.IGNORECASE)
_SHORTEST_SECRET = 6  # a shorter one would blank out ordinary words


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def without_secrets(settings: Any) -> Any:
    """Plain settings, with the text under each secret-sounding key hidden."""
    if not isinstance(settings, Mapping):
        return settings
    return {
        name: HIDDEN if is_secret(name) and isinstance(value, str | list) else without_secrets(value)
        for name, value in settings.items()
    }


def with_secrets(stored: Any, current: Any) -> Any:
    """Stored settings, with what was hidden taken from the current ones."""
    if isinstance(stored, Mapping) and isinstance(current, Mapping):
        return {name: with_secrets(value, current.get(name)) for name, value in stored.items()}
    return current if stored == HIDDEN else stored


class Redactor:
    """Hides the settings' secrets, and all of any URL but its scheme, in text from anywhere."""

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
    elif secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        yield value
