"""The desk's store of trained models."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from paperdesk.errors import InputError
from paperdesk.learning.model import MANIFEST, Model

_DIGEST = "[0-9a-f]" * 12


class Registry:
    """Keeps a copy of each model that an account has traded or been offered, in a folder named by its digest."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "models"

    def digests(self) -> list[str]:
        return sorted(manifest.parent.name for manifest in self._folder.glob(f"{_DIGEST}/{MANIFEST}"))

    def add(self, model: Model) -> str:
        """Store the model, replacing a damaged copy if there is one, and return its digest."""
        digest = model.digest
        with suppress(InputError):
            self.get(digest)
            return digest
        model.save(self._folder / digest)
        return digest

    def get(self, digest: str) -> Model:
        """Load a stored model. Raise InputError if it is missing, damaged or altered."""
        fix = "Bring it back with `paperdesk models add` or `restore`, or go on with `paperdesk models rollback`."
        try:
            model = Model.load(self._folder / digest, fix="")
        except InputError as error:
            raise InputError(f"{str(error).rstrip('. ')}. {fix}") from None
        if model.digest != digest:
            raise InputError(f"{self._folder / digest} has been changed since it was recorded. {fix}")
        return model

    def keep_only(self, digests: Collection[str]) -> None:
        """Delete every stored model except these. A folder whose name is not a digest is the user's, and stays."""
        for folder in self._folder.glob(_DIGEST):
            if folder.name not in digests:
                (folder / MANIFEST).unlink(missing_ok=True)  # first, so that half a model never counts as one
                shutil.rmtree(folder)
