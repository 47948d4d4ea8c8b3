"""A study's output folder, which keeps finished models and experiments so that the study can be resumed."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from paperdesk import InputError
from paperdesk.errors import join_names
from paperdesk.fileio import locked_folder, write_atomically

from .plan import Experiment, ExperimentResult

_IDENTITY = "study.json"


@dataclass(frozen=True)
class ResultStore:
    """Stores a study's trained models and the result of each finished experiment in its output folder."""

    folder: Path

    @contextmanager
    def locked(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Lock the folder. Raise InputError if it holds other files, or results of other data, settings or code."""
        path = self.folder / _IDENTITY
        text = json.dumps(identity, indent=2, default=str)
        if not path.exists() and any(self.folder.glob("[!.]*")):
            raise InputError(f"--out {self.folder} holds files that are not a study's. Name a new or empty folder.")
        with locked_folder(self.folder, f"Another study is running in {self.folder}. Wait, or choose another --out."):
            if any(entry.is_file() for entry in self.folder.glob("*/**/*")):
                self._require_same(path, json.loads(text))
            write_atomically(path, text.encode())
            yield

    def model(self, name: str) -> Path:
        return self.folder / "models" / quote(name, safe="")

    def stored(self, run: Experiment) -> ExperimentResult | None:
        """Return the experiment's stored result, or None if it has not finished."""
        return self.finish(run) if self._path(run).exists() else None

    def finish(self, run: Experiment) -> ExperimentResult:
        """Return the experiment's result, running it and storing the result first if there is none."""
        path = self._path(run)
        if not path.exists():
            content = run.work().model_dump_json().encode()
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        try:
            return ExperimentResult.model_validate_json(path.read_bytes())
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it, and that run is made again.") from None

    def _path(self, run: Experiment) -> Path:
        return self.folder / "runs" / f"{quote(run.name.replace('/', ','), safe=',')}.json"

    def _require_same(self, path: Path, identity: dict[str, Any]) -> None:
        try:
            stored_identity = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged. Choose another --out.") from None
        if differing := [key for key, value in identity.items() if stored_identity.get(key) != value]:
            raise InputError(
                f"{self.folder} holds a study that differs in its {join_names(differing)}. "
                f"Repeat the command that {path} describes, or choose another --out."
            )
