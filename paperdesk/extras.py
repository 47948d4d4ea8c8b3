"""Optional libraries, and what to say when one is missing."""

import shlex
import sys
from importlib import import_module
from importlib.metadata import requires
from typing import Any

from .errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module that the `extra` installs. `purpose` names what the user asked for, such as `--cluster`."""
    try:
        return import_module(module)
    except ImportError:
        command = install_command(extra)
        raise InputError(f"{purpose} needs the extra paperdesk[{extra}]. Install it with: {command}") from None


def install_command(extra: str) -> str:
    """It names the libraries themselves, so it works from any folder, however paperdesk was installed."""
    from packaging.requirements import Requirement

    libraries = []
    for library in map(Requirement, requires("paperdesk") or ()):
        if library.marker and library.marker.evaluate({"extra": extra}):
            library.marker = None
            libraries.append(str(library))
    return shlex.join([sys.executable, "-m", "pip", "install", *libraries])
