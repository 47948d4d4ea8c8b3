"""From what a user typed to an agent that is ready to trade."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .agent import Agent, LearningAgent
from .catalog import find_plugin
from .errors import InputError, listing
from .learning.model import Model
from .strict import validated


def agent_class(name: str, folder: Path = Path()) -> type[Agent]:
    return find_plugin("agent", name, Agent, folder)


def short_name(name: str) -> str:
    """What a model calls its agent: the entry point's name, or the class in `file.py:Class`."""
    return name.rpartition(":")[2] if ":" in name else name.lower()


def hire(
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
                f"Train again to change it; without that you can set {listing(kind.Params.free)}."
            )
    return kind(params.relative_to(folder), model)


def _reaches_outside(kind: type[LearningAgent], key: str, value: Any) -> bool:
    """A model may be a stranger's, so only the user chooses what is opened or downloaded for it."""
    values = value if isinstance(value, list | tuple) else [value]
    is_outside = key in kind.outside_names or any(isinstance(each, Path) for each in values)
    return is_outside and value != kind.Params.model_fields[key].default


def learner_of(
    name: str, given: Mapping[str, Any], folder: Path = Path(), place: str = "--set"
) -> tuple[str, type[LearningAgent], Any]:
    """What training needs: the agent's name for the manifest, its class and its parameters."""
    kind = agent_class(name, folder)
    if not issubclass(kind, LearningAgent):
        raise InputError(f"{name} learns nothing, so there is nothing to train. Use `paperdesk replay {name}`.")
    return short_name(name), kind, validated(kind.Params, given, place).relative_to(folder)
