"""Finding agents and feeds: by entry point, or as `file.py:Class`."""

import sys
from functools import cache
from hashlib import sha256
from importlib.metadata import EntryPoints, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from .agent import Agent
from .errors import InputError, blame, suggest

Plugin = TypeVar("Plugin")

_given: dict[str, Any] = {}


def name_of(plugin: str | type) -> str:
    """A name by which `find_plugin` finds a class that a program holds."""
    if isinstance(plugin, str):
        return plugin
    if not (isinstance(plugin, type) and issubclass(plugin, Agent)):
        raise InputError(
            f"{plugin!r:.80} is no agent. Give an agent's name, 'file.py:Class', or a class that extends Agent."
        )
    installed = (point.name for point in _installed("agent") if point.value == f"{plugin.__module__}:{plugin.__name__}")
    _given[name := next(installed, f"{id(plugin)}:{plugin.__name__}")] = plugin
    return name


def find_plugin(kind: Literal["agent", "feed"], name: str, base: type[Plugin], folder: Path = Path()) -> type[Plugin]:
    """The class that `name` stands for. A file is looked for in `folder`."""
    if name in _given and issubclass(_given[name], base):
        return _given[name]
    file, _, class_name = name.rpartition(":")
    if file.endswith(".py"):
        classes = {
            key: value
            for key, value in vars(_run_file((folder / file).resolve())).items()
            if isinstance(value, type) and issubclass(value, base) and value is not base
        }
        if class_name not in classes:
            raise InputError(f"{file} has no {kind} class {class_name!r}. {suggest(class_name, classes)}")
        return classes[class_name]
    if name.endswith(".py"):
        raise InputError(f"{name} does not say which class to use. Write {name}:ClassName.")
    installed = _installed(kind)
    if name.lower() not in installed.names:
        raise InputError(f"There is no {kind} {name!r}. {suggest(name, installed.names)}")
    return installed[name.lower()].load()


def forget_files() -> None:
    """Plugins' files are run again when they are next needed, as in a new process."""
    _run_file.cache_clear()


@cache
def _installed(kind: str) -> EntryPoints:
    return entry_points(group=f"paperdesk.{kind}s")


@cache
def _run_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"paperdesk_plugin_{sha256(bytes(path)).hexdigest()[:8]}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} does not load: {blame(error)}. Fix the file.") from error
    return module
