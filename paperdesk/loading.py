"""This module finds agents and feeds by name, and builds agents from the parameters that a user typed."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache
from hashlib import sha256
from importlib.metadata import EntryPoints, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from .agent import BENCHMARK_AGENT, Agent, LearningAgent
from .errors import InputError, MissingSecret, agent_errors, describe_exception, join_names, suggest
from .input_limits import locate
from .learning.model import Model
from .market.venues import Market
from .secrets import declared_secrets, is_masked, is_secret, with_secrets
from .settings import validated

Plugin = TypeVar("Plugin")


def agent_class(agent: str | type[Agent], folder: Path = Path()) -> type[Agent]:
    """Return the class of an agent that is given by its installed name, as `file.py:Class`, or as the class itself."""
    if isinstance(agent, str):
        return find_plugin("agent", agent, Agent, folder)
    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        fix = "Give an agent's name, 'file.py:Class', or a class that extends Agent."
        if hasattr(agent, "shape"):
            tables = "Only `replay` and `evaluate` take weights, as a DataFrame with dates and symbols."
            raise InputError(f"This {type(agent).__name__} is no agent. {fix} {tables}")
        raise InputError(f"{agent!r:.80} is no agent. {fix}")
    return agent


def require_market(agent: str | type[Agent], market: Market, folder: Path = Path()) -> None:
    """Raise InputError if the agent can never trade this market. Commands call this before they read anything."""
    agent_cls = agent_class(agent, folder)
    with agent_errors(short_name(agent)):
        agent_cls.check_market(market)


def short_name(agent: str | type[Agent]) -> str:
    """Return the name under which a model records its agent: the installed name, or else the name of the class."""
    if isinstance(agent, str):
        return agent.rpartition(":")[2] if ":" in agent else agent.lower()
    target = f"{agent_class(agent).__module__}:{agent.__name__}"
    return next((point.name.lower() for point in _installed("agent") if point.value == target), agent.__name__)


def make_benchmark(symbol: str | None = None) -> Agent:
    """Return the buy-and-hold agent that results are compared with. It holds `symbol`, or else the whole universe."""
    return make_agent(BENCHMARK_AGENT, {"symbol": symbol})


def with_benchmark(
    agent: str | type[Agent],
    overrides: Mapping[str, Any],
    benchmark: str | None,
    has_model: bool,
    folder: Path = Path(),
) -> Mapping[str, Any]:
    """Return the `overrides`, with the result's benchmark as the agent's parameter `benchmark` if it has one.

    The user's own value stands, and so does one that a model was trained with and is not free to change.
    """
    if not benchmark:
        return overrides
    params = agent_class(agent, folder).Params
    takes_it = "benchmark" in (getattr(params, "free", ()) if has_model else params.model_fields)
    return {"benchmark": benchmark, **overrides} if takes_it else overrides


def make_agent(
    agent: str | type[Agent],
    overrides: Mapping[str, Any],
    model: Model | None = None,
    folder: Path = Path(),
    place: str = "--set",
) -> Agent:
    """Build an agent from its default parameters, or from those of its model, with `overrides` applied.

    Relative paths start from `folder`. `place` tells error messages where the user typed the overrides.
    """
    agent_cls = agent_class(agent, folder)
    name = agent if isinstance(agent, str) else short_name(agent)
    if model and model.manifest.agent != short_name(agent):
        owner = model.manifest.agent
        raise InputError(f"The model belongs to the agent {owner!r}, not {name!r}. Use it with {owner}, or drop it.")
    if not issubclass(agent_cls, LearningAgent):
        return agent_cls(_validated_params(agent_cls, overrides, place).relative_to(folder))
    if model is None:
        raise InputError(f"{name} needs a trained model. Make one with `paperdesk train {name}`, and give --model.")
    stored = trained_params(agent_cls, model, overrides, place)
    trained = _validated_params(agent_cls, stored, "The model's manifest")
    inherited = {**stored, **dict.fromkeys(agent_cls.training_files)}
    params = _validated_params(agent_cls, inherited | dict(overrides), place)
    for key, value in params:
        if key not in overrides and _names_outside_resource(agent_cls, key, value):
            raise InputError(
                f"The model's manifest has {key} = {str(value)[:200]!r}, which lies outside its folder. "
                f"If you trust that, give {key} yourself in {place}."
            )
        may_differ = key in (*agent_cls.Params.free, *agent_cls.training_files) or isinstance(value, Path)
        may_differ = may_differ or is_secret(key, declared_secrets(agent_cls.Params))
        if not may_differ and value != getattr(trained, key):
            raise InputError(
                f"{place}: {key} = {value!r}, but the model was trained with {getattr(trained, key)!r}. "
                f"Train again to change it; without that you can set {join_names(agent_cls.Params.free)}."
            )
    return agent_cls(params.relative_to(folder), model)


def trained_params(agent_cls: type[Agent], model: Model, overrides: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Return the parameters that a model was trained with. Its secrets come from `overrides`, or from their defaults.

    Raise MissingSecret for one that has neither.
    """
    stored = agent_cls.Params.migrated(deepcopy(model.manifest.params))  # a copy, since the model's digest must stay
    params = with_secrets(stored, {**model.secrets, **overrides})
    for name in [name for name, value in params.items() if is_masked(value) and name not in overrides]:
        field = agent_cls.Params.model_fields.get(name)
        if field and (field.is_required() or not field.get_default(call_default_factory=True)):
            raise MissingSecret(
                f"The model was trained with a secret {name}, which it does not store. Give {name} in {place}."
            )
        del params[name]
    return params


def _validated_params(agent_cls: type[Agent], values: Mapping[str, Any], place: str) -> Any:
    """Validate parameters in which a secret may be "***", as in the record of an account that has left the config."""
    unmasked = {name: value for name, value in values.items() if not is_masked(value)}
    if len(unmasked) < len(values):
        with suppress(InputError):  # "***" is no number or table, so these take their defaults
            return validated(agent_cls.Params, values, place)
    return validated(agent_cls.Params, unmasked, place)


def _names_outside_resource(agent_cls: type[LearningAgent], key: str, value: Any) -> bool:
    """True if a parameter names a file or download other than its default, which a stranger's model may not choose."""
    values = value if isinstance(value, list | tuple) else [value]
    is_outside = key in agent_cls.outside_names or any(isinstance(item, Path) for item in values)
    return is_outside and value != agent_cls.Params.model_fields[key].default


def resolve_trainable(
    agent: str | type[Agent], overrides: Mapping[str, Any], folder: Path = Path(), place: str = "--set"
) -> tuple[str, type[LearningAgent], Any]:
    """Return a learning agent's short name, class and validated parameters. Raise InputError for any other agent."""
    agent_cls = agent_class(agent, folder)
    name = agent if isinstance(agent, str) else short_name(agent)
    if not issubclass(agent_cls, LearningAgent):
        raise InputError(f"{name} learns nothing, so there is nothing to train. Use `paperdesk replay {name}`.")
    return short_name(agent), agent_cls, validated(agent_cls.Params, overrides, place).relative_to(folder)


def find_plugin(kind: Literal["agent", "feed"], name: str, base: type[Plugin], folder: Path = Path()) -> type[Plugin]:
    """Return the agent or feed class for an installed name, or for `file.py:Class` with the file in `folder`."""
    file, _, class_name = name.rpartition(":")
    if file.endswith(".py"):
        defined = vars(_import_file(locate(Path(file), folder, f"The {kind}'s file").resolve()))
        all_classes = {key: value for key, value in defined.items() if isinstance(value, type)}
        classes = {key: value for key, value in all_classes.items() if issubclass(value, base) and value is not base}
        if class_name not in classes:
            raise InputError(f"{file} has no {kind} class {class_name!r}. {suggest(class_name, classes)}")
        return classes[class_name]
    if name.endswith(".py"):
        raise InputError(f"{name} does not say which class to use. Write {name}:ClassName.")
    installed = _installed(kind)
    if name.lower() not in installed.names:
        raise InputError(f"There is no {kind} {name!r}. {suggest(name, installed.names)}")
    return installed[name.lower()].load()


def clear_plugin_cache() -> None:
    """Make the next lookup of a `file.py:Class` plugin import its file again, as a new process would."""
    _import_file.cache_clear()


@cache
def _installed(kind: str) -> EntryPoints:
    return entry_points(group=f"paperdesk.{kind}s")


@cache
def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"paperdesk_plugin_{sha256(bytes(path)).hexdigest()[:8]}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} does not load: {describe_exception(error)}. Fix the file.") from error
    return module
