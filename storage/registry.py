"""The desk's own copy of each model that an account has traded or been offered, named by its digest."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from paperdesk.errors import InputError
from paperdesk.learning.model import MANIFEST, Model

_DIGEST = "[0-9a-f]" * 12


class Registry:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "models"

    def digests(self) -> list[str]:
        return sorted(manifest.parent.name for manifest in self._folder.glob(f"{_DIGEST}/{MANIFEST}"))

    def add(self, model: Model) -> str:
        """A damaged copy is mended."""
        digest = model.digest
        with suppress(InputError):
            self.get(digest)
            return digest
        model.save(self._folder / digest)
        return digest

    def get(self, digest: str) -> Model:
        fix = "Bring it back with `paperdesk models add` or `restore`, or go on with `paperdesk models rollback`."
        try:
            model = Model.load(self._folder / digest)
        except InputError as error:
            raise InputError(f"{str(error).partition('. Give a folder')[0].rstrip('.')}. {fix}") from None
        if model.digest != digest:
            raise InputError(f"{self._folder / digest} has been changed since it was recorded. {fix}")
        return model

    def keep_only(self, digests: Collection[str]) -> None:
        """A folder that the user has put here under a name of their own stays."""
        for folder in self._folder.glob(_DIGEST):
            if folder.name not in digests:
                (folder / MANIFEST).unlink(missing_ok=True)  # first, so that half a model never counts as one
                shutil.rmtree(folder)
