"""The limits on the paths and nested values that a user can type, checked before they can fail somewhere obscure."""

import errno
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError

MAX_DEPTH = 32
TOO_DEEP = f"it has lists or tables nested more than {MAX_DEPTH} deep. Flatten them."
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4_095
_UNFOLLOWABLE = {
    errno.ELOOP: "leads into a loop of symbolic links. Mend the links, or name another path.",
    errno.ENAMETOOLONG: "is too long for the file system. Shorten it.",
    errno.ENOTDIR: "leads through a file as if it were a folder. Name another path.",
}


def is_too_deep(value: Any) -> bool:
    """True if lists or tables are nested more than MAX_DEPTH deep in `value`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not containers:
            return False
        contents = (each.values() if isinstance(each, Mapping) else each for each in containers.values())
        level = [item for content in contents for item in content]
    return True


def path_problem(path: Path) -> str | None:
    """Return why no file can have this path, with the fix, or None. It does not look at the disk."""
    shown = _shown(path)
    if "\0" in str(path):
        return f"{shown} holds a NUL character, which no path can. Remove it."
    try:
        encoded = os.fsencode(path.expanduser())
    except UnicodeEncodeError:
        return f"{shown} holds a character that no path can. Remove it."
    except RuntimeError:
        return f"{shown} starts at the home folder of an unknown user. Write the folder in full."
    if len(encoded) > _MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > _MAX_NAME_BYTES:
        limits = f"A name may have {_MAX_NAME_BYTES} bytes, and a path {_MAX_PATH_BYTES:,}"
        return f"{shown} is too long. {limits}. Shorten it."
    return None


def locate(path: Path, folder: Path, place: str) -> Path:
    """Return `path` from `folder`, with `~` expanded. Raise InputError, naming `place`, if it cannot be followed."""
    if problem := path_problem(path):
        raise InputError(f"{place}: {problem}")
    located = folder / path.expanduser()
    try:
        located.stat()
    except OSError as error:
        if error.errno in _UNFOLLOWABLE:  # whether it must exist is for the caller to say
            raise InputError(f"{place}: {_shown(path)} {_UNFOLLOWABLE[error.errno]}") from None
    return located


def _shown(path: Path) -> str:
    text = str(path)
    return repr(text) if len(text) <= 100 else f"{text[:100]!r}…"
