"""This module imports optional libraries, and tells the user how to install one that is missing."""

import shlex
import sys
from importlib import import_module
from importlib.metadata import requires
from typing import Any

from .errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional module, or raise InputError saying that `purpose`, such as `--cluster`, needs the `extra`."""
    try:
        return import_module(module)
    except ImportError:
        command = install_command(extra)
        raise InputError(f"{purpose} needs the extra paperdesk[{extra}]. Install it with: {command}") from None


def install_command(extra: str) -> str:
    """Return a pip command for an extra. It lists the libraries, so it works however paperdesk was installed."""
    from packaging.requirements import Requirement

    libraries = []
    for library in map(Requirement, requires("paperdesk") or ()):
        if library.marker and library.marker.evaluate({"extra": extra}):
            library.marker = None
            libraries.append(str(library))
    return shlex.join([sys.executable, "-m", "pip", "install", *libraries])
