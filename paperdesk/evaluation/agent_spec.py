"""An agent with its settings, in a form that can be sent to a worker process."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from ..agent import Agent, DataNeeds, LearningAgent
from ..errors import InputError
from ..learning.model import Model
from ..loading import agent_class, short_name
from ..market.panel import Panel
from ..provenance import agent_fingerprint, release_fingerprint
from ..settings import validated


@dataclass(frozen=True)
class AgentSpec:
    """An agent, given by name or by class, with the parameters that the user set. It can be sent to a worker."""

    agent: str | type[Agent]
    overrides: Mapping[str, Any] = field(default_factory=dict)
    symbols: tuple[str, ...] = ()  # those that it will train on, once known, since its defaults may depend on them

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle the spec without its cached class, since a worker loads the agent's file for itself."""
        return AgentSpec, (self.agent, dict(self.overrides), self.symbols)

    @property
    def name(self) -> str:
        return short_name(self.agent)

    @cached_property
    def agent_cls(self) -> type[Agent]:
        return agent_class(self.agent)

    @cached_property
    def params(self) -> Any:
        params = validated(self.agent_cls.Params, self.overrides, "--set").relative_to(Path())
        if self.symbols and issubclass(self.agent_cls, LearningAgent):
            return self.agent_cls.training_params(params, self.symbols)
        return params

    @property
    def learns(self) -> bool:
        return issubclass(self.agent_cls, LearningAgent)

    @property
    def gap(self) -> int:
        """The bars between training and test: as many as the agent's labels look ahead, or 0 if it does not learn."""
        return self.agent_cls.label_bars(self.params) if issubclass(self.agent_cls, LearningAgent) else 0

    @property
    def needs(self) -> DataNeeds:
        """The series, news and fields that the agent's panel must have beside the bars."""
        if issubclass(self.agent_cls, LearningAgent):
            return DataNeeds.to_train(self.agent_cls, self.params)
        return DataNeeds.to_trade(self.agent_cls(self.params))

    @property
    def files(self) -> list[Path]:
        """The agent's source file, if it was named by one, and the files that its parameters name."""
        source = [Path(self.agent.rpartition(":")[0])] if isinstance(self.agent, str) else []
        return [path for path in (*source, *self._paths.values()) if path.is_file()]

    def require_judgeable(self, panel: Panel) -> None:
        """Raise InputError if the agent reads the future or cannot be trained on this panel."""
        if self.agent_cls.reads_future(self.params):
            raise InputError(f"With these settings {self.name} reads the future, so it gets no verdict. Use `replay`.")
        if issubclass(self.agent_cls, LearningAgent):
            self.agent_cls.check_interval(panel.market, panel.interval)
            self.agent_cls.check_training(self.params, panel.market, panel.symbols)

    def with_file_copies(self, copies: Mapping[Path, Path]) -> Self:
        """Return a spec that reads each of its files from the path that `copies` maps it to."""
        spec = self
        if isinstance(self.agent, str) and (file := Path(self.agent.rpartition(":")[0])) in copies:
            spec = replace(self, agent=f"{copies[file]}:{self.name}")
        return spec.with_params({name: copies[path] for name, path in spec._paths.items() if path in copies})

    def with_model(self, model: Model | None, **changes: Any) -> Agent:
        """Return a new agent, with these `changes` to its parameters, that trades `model` if it learns."""
        return self.agent_cls(self.params.model_copy(update=changes), *[model] if model else [])

    def with_params(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, overrides={**self.overrides, **changes})

    def identity(self) -> list[str]:
        """Return what a result depends on besides the data: the name, the parameters, and hashes of code and files."""
        contents = [sha256(path.read_bytes()).hexdigest() for path in self.files]
        code = [release_fingerprint(), agent_fingerprint(self.agent_cls)]
        if self.agent_cls.__qualname__ in code:  # a notebook's class has no file, and may have changed under its name
            code.append(f"{os.getpid()}:{id(self.agent_cls)}")  # the fingerprint's cache keeps this id in use
        return [self.name, self.params.model_dump_json(), *code, *contents]

    @property
    def _paths(self) -> dict[str, Path]:
        return {name: value for name, value in self.params if isinstance(value, Path)}
