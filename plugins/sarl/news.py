"""The classifiers that read news: an attention network over word vectors, and a pretrained sentence encoder."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from paperdesk import InputError, Panel
from paperdesk.extras import import_extra
from paperdesk.learning.device import upload
from paperdesk.market.news import Story, words_of

from .classifier import Classifier, Examples
from .params import SarlParams
from .vocabulary import join_phrases

_EMBEDDING_SIZE = 32
_UNITS = 50  # in each direction of a GRU; both classifiers' vectors have twice as many values
_MAX_WORDS, _MAX_SENTENCES, _BODY_SENTENCES = 48, 24, 3
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])")
_PROBE = "Profit rose, and 利润下降."  # its vector identifies an encoder


def documents_in(panel: Panel) -> tuple[np.ndarray, np.ndarray, list[list[Story]]]:
    """Return the bars (rows) and symbols (columns) that have news, and for each such pair its list of stories."""
    cells = panel.news.about(panel.symbols) if panel.news else {}
    rows, columns = np.array(list(cells), int).reshape(-1, 2).T
    return rows, columns, list(cells.values())


def _sentences(stories: Sequence[Story]) -> list[list[str]]:
    """Return up to 24 sentences as word lists: the newest headlines, and if there is room each body's first ones."""
    bodies = [sentence for story in stories for sentence in _SENTENCE_END.split(story.body)[:_BODY_SENTENCES]]
    sentences = [words_of(text)[:_MAX_WORDS] for text in (*bodies, *(story.headline for story in stories))]
    return [words for words in sentences if words][-_MAX_SENTENCES:]


def sentences_in(panel: Panel) -> list[list[str]]:
    return [sentence for stories in documents_in(panel)[2] for sentence in _sentences(stories)]


class _Documents(NamedTuple):
    """A batch of documents, each of which is one symbol's news in one bar."""

    words: np.ndarray  # the word ids of all their sentences, one after another
    sentence_lengths: np.ndarray  # in words
    lengths: np.ndarray  # in sentences


class NewsClassifier(Classifier):
    """Yang et al.'s (2016) network, which attends over words and then sentences of a symbol's news in one bar."""

    reads_news = True

    def __init__(self, params: SarlParams, words: Sequence[str], vectors: np.ndarray | None = None) -> None:
        """`vectors` holds a frozen embedding for each word. Without it, the embeddings are learned."""
        super().__init__(params, 2 * _UNITS)
        self._word_ids = {word: index for index, word in enumerate(words, 1)}  # 0 is any other word
        table = 0.1 * torch.randn(len(words), _EMBEDDING_SIZE) if vectors is None else torch.tensor(vectors)
        table = nn.functional.pad(table, (0, 0, 1, 0))
        self.embedding = nn.Embedding.from_pretrained(table, freeze=vectors is not None, padding_idx=0)
        self.heeded = nn.Buffer(torch.ones(len(table), dtype=torch.bool))  # the vocabulary mask; models store this name
        self.hints = nn.Buffer(torch.zeros(len(table), 1))  # each word's direction, which is added to its embedding
        self.over_words, self.over_sentences = _Attention(table.shape[1]), _Attention(2 * _UNITS)

    def examples(self, panel: Panel) -> Examples:
        rows, columns, documents = documents_in(panel)
        encoded = [self._encode(stories) for stories in documents]

        def batch(indices: np.ndarray) -> _Documents:
            return _Documents(*map(np.concatenate, zip(*(encoded[index] for index in indices), strict=True)))

        return Examples(rows, columns, batch)

    def _encode(self, stories: Sequence[Story]) -> _Documents:
        sentences = _sentences(stories)
        if self.params.phrases:
            sentences = [join_phrases(sentence, self._word_ids) for sentence in sentences]
        words = [self._word_ids.get(word, 0) for sentence in sentences for word in sentence]
        return _Documents(np.array(words), np.array([*map(len, sentences)]), np.array([len(sentences)]))

    def select_vocabulary(self, examples: Examples, indices: np.ndarray, returns: np.ndarray) -> None:
        """Mask the words that have no significant effect on returns, and embed those of one direction close together.

        Without this, the network memorises a few thousand examples before it finds such words.
        """
        from scipy.stats import false_discovery_control, norm  # slow to import, and trading does without

        if self.params.false_words == 1 or not self.embedding.weight.requires_grad:
            return
        documents = [np.unique(examples.inputs(index).words) for index in indices[:, None]]
        words, size = np.concatenate(documents), len(self.heeded)
        z_scores = ((returns - returns.mean()) / (returns.std() + 1e-12)).clip(-3, 3)
        totals = np.bincount(words, z_scores.repeat([len(document) for document in documents]), size)
        p_values = 2 * norm.sf(np.abs(totals) / np.sqrt(np.bincount(words, minlength=size) * z_scores.var() + 1e-12))
        heeded = false_discovery_control(p_values) <= self.params.false_words
        self.heeded.copy_(torch.from_numpy(heeded))
        self.hints.copy_(torch.from_numpy(np.sign(totals) * heeded)[:, None])

    def forward(self, documents: _Documents) -> Tensor:
        words = upload(documents.words, self.device)
        vectors = self.embedding(words * self.heeded[words]) + self.hints[words]
        return self.over_sentences(self.over_words(vectors, documents.sentence_lengths), documents.lengths)


class _Attention(nn.Module):
    """A bidirectional GRU whose steps are pooled by learned attention, which ignores padding."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, _UNITS, bidirectional=True)
        self.relevance = nn.Sequential(nn.Linear(2 * _UNITS, 2 * _UNITS), nn.Tanh(), nn.Linear(2 * _UNITS, 1, False))

    def forward(self, vectors: Tensor, lengths: np.ndarray) -> Tensor:
        """Return a vector for each sequence. `vectors` holds the steps of all of them, one sequence after another."""
        # The host lays out the batch, longest sequence first, so that nothing is read back from the device.
        order = np.argsort(-lengths, kind="stable")
        positions = np.arange(lengths.max())[:, None]
        present = positions < lengths[order]
        steps = ((lengths.cumsum() - lengths)[order] + positions)[present]
        packed = PackedSequence(vectors.index_select(0, upload(steps, vectors.device)), torch.tensor(present.sum(1)))
        outputs = pad_packed_sequence(self.gru(packed)[0])[0]
        relevance = self.relevance(outputs).masked_fill(upload(~present[..., None], vectors.device), -torch.inf)
        return (outputs * relevance.softmax(0)).sum(0).index_select(0, upload(order.argsort(), vectors.device))


class _Encoder:
    """A pretrained sentence encoder with a disk cache. It rounds float64 vectors, so that no batch changes them."""

    def __init__(self, name: str) -> None:
        self._model = _load(name)
        probe = self._encode([_PROBE])
        self.size = probe.shape[1]
        self.identity = sha256(probe.tobytes()).hexdigest()[:16]
        self._cache: dict[str, np.ndarray] = {}

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        if missing := [text for text in dict.fromkeys(texts) if text not in self._cache]:
            with suppress(OSError, sqlite3.Error):  # without the disk cache it is only slower
                self._fill_from_disk(missing)
        if missing := [text for text in missing if text not in self._cache]:
            self._cache.update(zip(missing, self._encode(missing), strict=True))
        return np.array([self._cache[text] for text in texts], np.float32).reshape(len(texts), self.size)

    def _fill_from_disk(self, texts: list[str]) -> None:
        path = user_cache_path("paperdesk", ensure_exists=True) / f"vectors-{self.identity}.sqlite"
        with closing(sqlite3.connect(path, timeout=5)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS vector (text TEXT PRIMARY KEY, value BLOB)")
            for text in texts:
                for (value,) in store.execute("SELECT value FROM vector WHERE text = ?", [text]):
                    self._cache[text] = np.frombuffer(value, np.float16)
            new = sorted(set(texts) - self._cache.keys(), key=len)
            for part in (new[start : start + 256] for start in range(0, len(new), 256)):
                self._cache.update(zip(part, self._encode(part), strict=True))
                with store:
                    rows = [(text, self._cache[text].tobytes()) for text in part]
                    store.executemany("INSERT OR IGNORE INTO vector VALUES (?, ?)", rows)

    def _encode(self, texts: list[str]) -> np.ndarray:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False).astype(np.float16)


class TextClassifier(Classifier):
    """A small learned layer over the mean pretrained encoding of a bar's headlines. It needs the `text` extra."""

    reads_news = True

    def __init__(self, params: SarlParams) -> None:
        super().__init__(params, 2 * _UNITS)
        self.encoder = _Encoder(params.encoder)
        self.layer = nn.Linear(self.encoder.size, 2 * _UNITS)

    def examples(self, panel: Panel) -> Examples:
        rows, columns, documents = documents_in(panel)
        vectors = self.encoder.vectors([story.headline for stories in documents for story in stories])
        counts = np.array([len(stories) for stories in documents], int)
        means = np.add.reduceat(vectors.astype(float), counts.cumsum() - counts) / counts[:, None]
        table = upload(means, self.device).to(self.head.weight.dtype)
        return Examples(rows, columns, lambda indices: table.index_select(0, upload(indices, self.device)))

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layer(vectors).tanh()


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
