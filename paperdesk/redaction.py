"""Removing secrets from text: from messages, from data that repeats them, and from all that a process prints."""

import html
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TextIO
from urllib.parse import quote, quote_plus, unquote

from .secrets import HIDDEN, URL, find_secrets, is_secret

MIN_LENGTH = 6  # a shorter secret would blank out ordinary words
_MIN_KEY_LENGTH = 16  # of a part of a URL that is taken for a key whatever its name
_MAX_NUMBER = 10**100

_URL_LOGIN = re.compile(r"(?<=://)[^\s/'\"]+(?=@)")
_QUERY_VALUE = re.compile(r"([?&])([\w.-]+)=([^\s&'\"]+)")
_URL_PARTS = re.compile(r"(?:(?P<user>[^:/]*)(?::(?P<password>[^/]*))?@)?[^/?]*(?P<path>[^?]*)\??(?P<query>.*)")
_ENCODINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "|url": lambda text: quote(text, safe="", errors="replace"),
    "|path": lambda text: quote(text, errors="replace"),
    "|form": lambda text: quote_plus(text, errors="replace"),
    "|unquoted": unquote,
    "|json": lambda text: json.dumps(text)[1:-1],
    "|repr": lambda text: repr(text)[1:-1],
    "|bytes": lambda text: repr(text.encode(errors="replace"))[2:-1],
    "|html": html.escape,
}


class Redactor:
    """Finds given secrets in text, also where they are encoded or escaped, or only a key in a URL is repeated."""

    def __init__(self, secrets: Iterable[tuple[str, str | int | float]] = ()) -> None:
        self.labels: dict[str, str] = {}  # for each spelling of a secret, its setting and how it is spelled
        self._pattern: re.Pattern[str] | None = None
        self.add(secrets)

    def __bool__(self) -> bool:
        return bool(self.labels)

    def add(self, secrets: Iterable[tuple[str, str | int | float]]) -> None:
        """Add secrets, each after its setting's path, as `find_secrets` yields them."""
        new = {text: label for label, text in reversed(list(spellings(secrets)))}
        if new.keys() <= self.labels.keys():
            return
        self.labels = new | self.labels
        longest_first = sorted(self.labels, key=len, reverse=True)
        # A number is no secret where it is only some digits of another.
        choices = (rf"(?<![\d.]){text}(?!\.?\d)" if text.isdigit() else re.escape(text) for text in longest_first)
        self._pattern = re.compile("|".join(choices))

    def clear(self) -> None:
        self.labels, self._pattern = {}, None

    def text(self, text: str, mask: Callable[[str], str] = lambda label: HIDDEN) -> str:
        """Return the text with each secret replaced by what `mask` makes of its label."""
        return self._pattern.sub(lambda found: mask(self.labels[found[0]]), text) if self._pattern else text

    def data(self, data: Any) -> Any:
        """Return a copy of nested data with "***" for each secret in its keys and texts, and for a secret number."""
        if not self:
            return data
        return map_leaves(data, lambda leaf: self.text(leaf) if isinstance(leaf, str) else self._number(leaf))

    def label_of_number(self, value: Any) -> str | None:
        """Return the label of a number that is a secret, and None for any other value."""
        return self.labels.get(str(value)) if type(value) in (int, float) and abs(value) < _MAX_NUMBER else None

    def _number(self, value: Any) -> Any:
        return HIDDEN if self.label_of_number(value) else value


def spellings(secrets: Iterable[tuple[str, str | int | float]]) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each way in which the secrets may be written out, the plainest first."""
    for path, value in secrets:
        if isinstance(value, str) or abs(value) < _MAX_NUMBER:
            for part, text in _parts(str(value)):
                if len(text) >= MIN_LENGTH:
                    forms = ((path + part + name, encode(text)) for name, encode in _ENCODINGS.items())
                    yield from (form for form in forms if len(form[1]) >= MIN_LENGTH)


def _parts(secret: str) -> Iterator[tuple[str, str]]:
    """Yield a secret, and those of its parts that a program may repeat alone, each after a name for it."""
    url = URL.match(secret)
    address = secret[len(url[1]) :] if url else secret
    # A long URL keeps its scheme, by which the rest of a longer one that begins with it is found.
    yield "", address if len(address) >= _MIN_KEY_LENGTH else secret
    if scheme := re.fullmatch(r"(?i:bearer|basic|token) +(\S+)", secret):
        yield ":token", scheme[1]
    parts = _URL_PARTS.match(address)
    if not parts or not (url or parts["password"]):
        return
    user, password = parts["user"] or "", parts["password"] or ""
    yield ":password", password
    if not password or len(user) >= _MIN_KEY_LENGTH:  # a short name beside a password may be an ordinary word
        yield ":user", user
    for number, segment in enumerate(parts["path"].split("/")):
        if len(segment) >= _MIN_KEY_LENGTH:
            yield f":path{number}", segment
    for _, name, value in _QUERY_VALUE.findall(f"?{parts['query']}"):
        if is_secret(name) or len(value) >= _MIN_KEY_LENGTH:
            yield f":{name}", value


def map_leaves(data: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested dicts, lists, tuples and sets, with `change` applied to each key and other value."""
    if type(data) is dict:
        return {map_leaves(key, change): map_leaves(value, change) for key, value in data.items()}
    if type(data) in (list, tuple, set):
        return type(data)(map_leaves(item, change) for item in data)
    return change(data)


# The secrets of all the settings that this process has read. They are global because its streams and errors are.
known_secrets = Redactor()


def remember_secrets(settings: Any, declared: Collection[str] = ()) -> None:
    """Have `redact` remove the secrets of these settings from now on."""
    known_secrets.add(find_secrets(settings, declared))


def redact(text: str) -> str:
    """Return the text without the known secrets, and without the login or a key in the query of any URL."""
    text = _URL_LOGIN.sub(HIDDEN, known_secrets.text(text))
    return _QUERY_VALUE.sub(lambda pair: f"{pair[1]}{pair[2]}={HIDDEN}" if is_secret(pair[2]) else pair[0], text)


def redact_with_urls(text: str) -> str:
    """Return the text redacted, and with only the scheme of each URL, for text in which a key may be anywhere."""
    return URL.sub(rf"\1{HIDDEN}", redact(text))


class RedactedStream:
    """A text stream that redacts what is written to it, and passes that on to `unredacted`."""

    def __init__(self, stream: TextIO) -> None:
        self.unredacted = stream

    def write(self, text: str) -> int:
        self.unredacted.write(redact(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unredacted, name)


def redact_output() -> None:
    """Redact all that this process prints from now on, which includes tracebacks and the logs of libraries."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), RedactedStream | None):
            setattr(sys, name, RedactedStream(stream))
    # A plugin or a library may take its key or its proxy from the environment.
    for variable, value in os.environ.items():
        name = variable.rpartition("__")[2]
        if (is_secret(name) and name != "PWD") or name.lower().endswith("_proxy"):
            remember_secrets({name: value})
