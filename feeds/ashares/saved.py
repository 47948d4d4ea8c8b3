"""Answers that are kept between runs, so that a restart need not ask for them again."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any


class Saved:
    """Keeps a JSON file for each key in the cache folder. A lost or damaged file reads as absent."""

    def __init__(self, cache: Path | None, name: str) -> None:
        self._folder = cache and cache / name
        self._unwritten: dict[str, str] = {}

    def get(self, key: str) -> Any:
        """Return the value last put under the key, or None."""
        if key in self._unwritten:
            return json.loads(self._unwritten[key])
        if self._folder:
            with suppress(OSError, ValueError):
                return json.loads((self._folder / f"{key}.json").read_bytes())
        return None

    def put(self, key: str, value: Any) -> None:
        """Keep the value in its file, or in memory if that cannot be written."""
        self._unwritten[key] = json.dumps(value)
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / f"{key}.json").write_text(self._unwritten[key])
                del self._unwritten[key]
