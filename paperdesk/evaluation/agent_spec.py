"""An agent with its settings, in a form that can travel to a worker."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from ..agent import Agent, DataNeeds, LearningAgent
from ..errors import InputError
from ..loading import agent_class, short_name
from ..market.panel import Panel
from ..provenance import agent_fingerprint, release_fingerprint
from ..settings import validated


@dataclass(frozen=True)
class AgentSpec:
    agent: str | type[Agent]
    given: Mapping[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Without the cached class, whose file a worker loads for itself."""
        return AgentSpec, (self.agent, dict(self.given))

    @property
    def name(self) -> str:
        return short_name(self.agent)

    @cached_property
    def kind(self) -> type[Agent]:
        return agent_class(self.agent)

    @cached_property
    def params(self) -> Any:
        return validated(self.kind.Params, self.given, "--set").relative_to(Path())

    @property
    def learns(self) -> bool:
        return issubclass(self.kind, LearningAgent)

    @property
    def gap(self) -> int:
        return self.kind.label_bars(self.params) if issubclass(self.kind, LearningAgent) else 0

    @property
    def needs(self) -> DataNeeds:
        """What its panel must have beside the bars."""
        if issubclass(self.kind, LearningAgent):
            return DataNeeds.to_train(self.kind, self.params)
        return DataNeeds.to_trade(self.kind(self.params))

    @property
    def files(self) -> list[Path]:
        """The agent's own file, and those that its parameters name."""
        own = [Path(self.agent.rpartition(":")[0])] if isinstance(self.agent, str) else []
        return [path for path in (*own, *self._paths.values()) if path.is_file()]

    def require_judgeable(self, panel: Panel) -> None:
        if self.kind.reads_future(self.params):
            raise InputError(f"With these settings {self.name} reads the future, so it gets no verdict. Use `replay`.")
        if issubclass(self.kind, LearningAgent):
            self.kind.check_training(self.params, panel.market, panel.symbols)

    def moved(self, copies: Mapping[Path, Path]) -> Self:
        """Reading `copies` of its files."""
        here = self
        if isinstance(self.agent, str) and (file := Path(self.agent.rpartition(":")[0])) in copies:
            here = replace(self, agent=f"{copies[file]}:{self.name}")
        return here.varied({name: copies[path] for name, path in here._paths.items() if path in copies})

    def varied(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, given={**self.given, **changes})

    def identity(self) -> list[str]:
        """All that its results depend on, apart from the data."""
        contents = [sha256(path.read_bytes()).hexdigest() for path in self.files]
        code = [release_fingerprint(), agent_fingerprint(self.kind)]
        if self.kind.__qualname__ in code:  # a notebook's class has no file, and may have changed under its name
            code.append(f"{os.getpid()}:{id(self.kind)}")  # never reused: agent_fingerprint's cache keeps the class
        return [self.name, self.params.model_dump_json(), *code, *contents]

    @property
    def _paths(self) -> dict[str, Path]:
        return {name: value for name, value in self.params if isinstance(value, Path)}
