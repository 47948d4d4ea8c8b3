"""From what a user typed to an agent that is ready to trade."""

import sys
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.metadata import EntryPoints, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from .agent import Agent, LearningAgent
from .errors import InputError, describe_exception, join_names, suggest
from .learning.model import Model
from .settings import validated


def agent_class(name: str, folder: Path = Path()) -> type[Agent]:
    return find_plugin("agent", name, Agent, folder)


def short_name(name: str) -> str:
    """What a model calls its agent: the entry point's name, or the class in `file.py:Class`."""
    return name.rpartition(":")[2] if ":" in name else name.lower()


def make_agent(
    name: str,
    given: Mapping[str, Any],
    model: Model | None = None,
    folder: Path = Path(),
    place: str = "--set",
) -> Agent:
    """The agent with its parameters, which for a learning agent start from its model's."""
    kind = agent_class(name, folder)
    if model and model.manifest.agent != short_name(name):
        owner = model.manifest.agent
        raise InputError(f"The model belongs to the agent {owner!r}, not {name!r}. Use it with {owner}, or drop it.")
    if not issubclass(kind, LearningAgent):
        return kind(validated(kind.Params, given, place).relative_to(folder))
    if model is None:
        raise InputError(f"{name} needs a trained model. Make one with `paperdesk train {name}`, and give --model.")
    trained = validated(kind.Params, model.manifest.params, "The model's manifest")
    inherited = {**model.manifest.params, **dict.fromkeys(kind.training_files)}
    params = validated(kind.Params, inherited | dict(given), place)
    for key, value in params:
        if key not in given and _reaches_outside(kind, key, value):
            raise InputError(
                f"The model's manifest has {key} = {str(value)[:200]!r}, which lies outside its folder. "
                f"If you trust that, give {key} yourself in {place}."
            )
        may_differ = key in (*kind.Params.free, *kind.training_files) or isinstance(value, Path)
        if not may_differ and value != getattr(trained, key):
            raise InputError(
                f"{place}: {key} = {value!r}, but the model was trained with {getattr(trained, key)!r}. "
                f"Train again to change it; without that you can set {join_names(kind.Params.free)}."
            )
    return kind(params.relative_to(folder), model)


def _reaches_outside(kind: type[LearningAgent], key: str, value: Any) -> bool:
    """A model may be a stranger's, so only the user chooses what is opened or downloaded for it."""
    values = value if isinstance(value, list | tuple) else [value]
    is_outside = key in kind.outside_names or any(isinstance(each, Path) for each in values)
    return is_outside and value != kind.Params.model_fields[key].default


def resolve_trainable(
    name: str, given: Mapping[str, Any], folder: Path = Path(), place: str = "--set"
) -> tuple[str, type[LearningAgent], Any]:
    """What training needs: the agent's name for the manifest, its class and its parameters."""
    kind = agent_class(name, folder)
    if not issubclass(kind, LearningAgent):
        raise InputError(f"{name} learns nothing, so there is nothing to train. Use `paperdesk replay {name}`.")
    return short_name(name), kind, validated(kind.Params, given, place).relative_to(folder)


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
        raise InputError(f"{path} does not load: {describe_exception(error)}. Fix the file.") from error
    return module
