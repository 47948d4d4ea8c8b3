"""A pretrained sentence encoder under a small learned layer. It needs the `text` extra."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from paperdesk import InputError, Panel
from paperdesk.extras import import_extra

from ..params import SarlParams
from .attention import documents_in
from .contract import Classifier, Examples

_SIZE = 100
_PROBE = "Profit rose, and 利润下降."


class Encoder:
    """Its vectors are computed in float64 and rounded, so they do not depend on the batch, and each is stored."""

    def __init__(self, name: str) -> None:
        self._model = _load(name)
        probe = self._encode([_PROBE])
        self.size, self.identity = probe.shape[1], sha256(probe.tobytes()).hexdigest()[:16]
        self._known: dict[str, np.ndarray] = {}

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        if missing := [text for text in dict.fromkeys(texts) if text not in self._known]:
            with suppress(OSError, sqlite3.Error):  # without the store it is only slower
                self._through_store(missing)
        if missing := [text for text in missing if text not in self._known]:
            self._known.update(zip(missing, self._encode(missing), strict=True))
        return np.array([self._known[text] for text in texts], np.float32).reshape(len(texts), self.size)

    def _through_store(self, texts: list[str]) -> None:
        path = user_cache_path("paperdesk", ensure_exists=True) / f"vectors-{self.identity}.sqlite"
        with closing(sqlite3.connect(path, timeout=5)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS vector (text TEXT PRIMARY KEY, value BLOB)")
            for text in texts:
                for (value,) in store.execute("SELECT value FROM vector WHERE text = ?", [text]):
                    self._known[text] = np.frombuffer(value, np.float16)
            new = sorted(set(texts) - self._known.keys(), key=len)
            for part in (new[start : start + 256] for start in range(0, len(new), 256)):
                self._known.update(zip(part, self._encode(part), strict=True))
                with store:
                    rows = [(text, self._known[text].tobytes()) for text in part]
                    store.executemany("INSERT OR IGNORE INTO vector VALUES (?, ?)", rows)

    def _encode(self, texts: list[str]) -> np.ndarray:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False).astype(np.float16)


class TextClassifier(Classifier):
    reads_news = True

    def __init__(self, params: SarlParams) -> None:
        super().__init__(params, _SIZE)
        self.encoder = Encoder(params.encoder)
        self.layer = nn.Linear(self.encoder.size, _SIZE)

    def examples(self, panel: Panel) -> Examples:
        rows, columns, documents = documents_in(panel)
        vectors = self.encoder.vectors([story.headline for stories in documents for story in stories])
        counts = np.array([len(stories) for stories in documents], int)
        means = np.add.reduceat(vectors.astype(float), counts.cumsum() - counts) / counts[:, None]
        return Examples(rows, columns, means.__getitem__)

    def forward(self, vectors: np.ndarray) -> Tensor:
        return self.layer(torch.from_numpy(vectors).to(self.head.weight.dtype)).tanh()


def require_extra() -> Any:
    return import_extra("sentence_transformers", "text", 'signal = "text", unlike "news",')


@cache
def _load(name: str) -> Any:
    library = require_extra()
    try:
        return library.SentenceTransformer(
            name, device="cpu", trust_remote_code=False, model_kwargs={"use_safetensors": True}
        ).double()
    except Exception as error:  # the hub's client has errors of many kinds
        cause = next(iter(str(error).splitlines()), type(error).__name__)[:200]
        raise InputError(
            f"encoder = {name!r} cannot be loaded ({cause}). Name a sentence-transformers model with safetensors "
            "weights, on the hub or in a folder."
        ) from None
