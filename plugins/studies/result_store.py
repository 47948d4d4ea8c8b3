"""A study's folder, which keeps what is finished."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from paperdesk import InputError
from paperdesk.errors import join_names
from paperdesk.fileio import write_atomically

from .plan import Experiment, ExperimentResult

_IDENTITY = "study.json"


@dataclass(frozen=True)
class ResultStore:
    folder: Path

    @contextmanager
    def claimed(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Results must never be mixed with those of other data, settings or code."""
        path, text = self.folder / _IDENTITY, json.dumps(identity, indent=2, default=str)
        if not path.exists() and any(self.folder.glob("[!.]*")):
            raise InputError(f"--out {self.folder} holds files that are not a study's. Name a new or empty folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another study is running in {self.folder}. Wait, or choose another --out.") from None
        with lock:
            if any(kept.is_file() for kept in self.folder.glob("*/**/*")):
                self._require_same(path, json.loads(text))
            write_atomically(path, text.encode())
            yield

    def model(self, name: str) -> Path:
        return self.folder / "models" / quote(name, safe="")

    def kept(self, run: Experiment) -> ExperimentResult | None:
        path = self._path(run)
        try:
            return ExperimentResult.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it, and that run is made again.") from None

    def finish(self, run: Experiment) -> ExperimentResult:
        if not (path := self._path(run)).exists():
            content = run.work().model_dump_json().encode()
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        result = self.kept(run)
        assert result
        return result

    def _path(self, run: Experiment) -> Path:
        return self.folder / "runs" / f"{quote(run.name.replace('/', ','), safe=',')}.json"

    def _require_same(self, path: Path, identity: dict[str, Any]) -> None:
        try:
            theirs = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged. Choose another --out.") from None
        if differing := [key for key, value in identity.items() if theirs.get(key) != value]:
            raise InputError(
                f"{self.folder} holds a study that differs in its {join_names(differing)}. "
                f"Repeat the command that {path} describes, or choose another --out."
            )
