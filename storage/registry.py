"""The desk's own copy of each model that an account has traded, named by its digest."""

from pathlib import Path

from paperdesk.learning.model import Model


class Registry:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "models"

    def add(self, model: Model) -> str:
        model.save(self._folder / model.digest)
        return model.digest

    def get(self, digest: str) -> Model:
        return Model.load(self._folder / digest)
