"""The classifiers that read news: an attention network over word vectors, and a pretrained sentence encoder."""

import gzip
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from hashlib import sha256
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from paperdesk import InputError, Panel
from paperdesk.extras import import_extra
from paperdesk.market.news import Story, words_of

from .classifier import Classifier, Examples
from .params import SarlParams

_EMBEDDING_SIZE = 32
_UNITS = 50  # in each direction of a GRU; both classifiers' vectors have twice as many values
_MAX_WORDS, _MAX_SENTENCES, _BODY_SENTENCES = 48, 24, 3
_MAX_VOCABULARY, _MIN_COUNT = 20_000, 3
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])")
_ALWAYS_KEPT = 20_000  # an embedding file's first words, which are its commonest, even if training never met them
_MAX_LINE_BYTES = 100_000
_FIX = "Give GloVe's .txt, fastText's .vec, or word2vec's .txt or .bin; each may be gzipped."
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


def common_words(panel: Panel) -> list[str]:
    sentences = (sentence for stories in documents_in(panel)[2] for sentence in _sentences(stories))
    counts = Counter(word for sentence in sentences for word in sentence)
    return [word for word, count in counts.most_common(_MAX_VOCABULARY) if count >= _MIN_COUNT]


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
        encoded = [
            [torch.tensor([self._word_ids.get(word, 0) for word in words]) for words in _sentences(stories)]
            for stories in documents
        ]
        return Examples(rows, columns, lambda indices: [encoded[index] for index in indices])

    def select_vocabulary(self, examples: Examples, indices: np.ndarray, returns: np.ndarray) -> None:
        """Mask the words that have no significant effect on returns, and embed those of one direction close together.

        Without this, the network memorises a few thousand examples before it finds such words.
        """
        from scipy.stats import false_discovery_control, norm  # slow to import, and trading does without

        if self.params.false_words == 1 or not self.embedding.weight.requires_grad:
            return
        documents = [np.unique(np.concatenate(document)) for document in examples.inputs(indices)]
        words, size = np.concatenate(documents), len(self.heeded)
        z_scores = ((returns - returns.mean()) / (returns.std() + 1e-12)).clip(-3, 3)
        totals = np.bincount(words, z_scores.repeat([len(document) for document in documents]), size)
        p_values = 2 * norm.sf(np.abs(totals) / np.sqrt(np.bincount(words, minlength=size) * z_scores.var() + 1e-12))
        self.heeded.copy_(torch.from_numpy(false_discovery_control(p_values) <= self.params.false_words))
        self.hints[:, 0] = torch.from_numpy(np.sign(totals)) * self.heeded

    def forward(self, documents: list[list[Tensor]]) -> Tensor:
        sentences = [sentence for document in documents for sentence in document]
        words = pad_sequence(sentences)
        vectors = self.embedding(words * self.heeded[words]) + self.hints[words]
        encoded = self.over_words(vectors, [len(sentence) for sentence in sentences])
        lengths = [len(document) for document in documents]
        return self.over_sentences(pad_sequence(encoded.split(lengths)), lengths)


class _Attention(nn.Module):
    """A bidirectional GRU whose steps are pooled by learned attention, which ignores padding."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, _UNITS, bidirectional=True)
        self.relevance = nn.Sequential(nn.Linear(2 * _UNITS, 2 * _UNITS), nn.Tanh(), nn.Linear(2 * _UNITS, 1, False))

    def forward(self, sequences: Tensor, lengths: list[int]) -> Tensor:
        steps, counts = pad_packed_sequence(self.gru(pack_padded_sequence(sequences, lengths, enforce_sorted=False))[0])
        padding = (torch.arange(len(steps))[:, None] >= counts)[..., None]
        return (steps * self.relevance(steps).masked_fill(padding, -torch.inf).softmax(0)).sum(0)


def read_embeddings(path: Path, wanted: Collection[str]) -> tuple[list[str], np.ndarray]:
    """Return the lower-case words and the vectors of an embedding file's first 20,000 entries and any `wanted`."""
    found: dict[str, np.ndarray] = {}
    binary = ".bin" in path.suffixes
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            for rank, (spelling, values) in enumerate(_binary_entries(file) if binary else _text_entries(file)):
                word = spelling.decode(errors="replace").casefold()
                if word not in found and (rank < _ALWAYS_KEPT or word in wanted):
                    found[word] = np.frombuffer(values, "<f4") if binary else np.array(values.split(), np.float32)
        vectors = np.stack(list(found.values()))
        if not (vectors.size and np.isfinite(vectors).all()):
            raise ValueError("a word has no numbers, or one that is not finite")
    except OSError as error:
        raise InputError(f"embeddings = {path} cannot be read ({error.strerror or error}). {_FIX}") from None
    except (ValueError, EOFError, zlib.error) as error:
        raise InputError(f"embeddings = {path} holds no word vectors ({str(error)[:80]}). {_FIX}") from None
    if not found.keys() & wanted:
        raise InputError(f"embeddings = {path} has none of the news' words. Give a file in their language, or none.")
    return list(found), vectors


def _text_entries(file: BufferedIOBase) -> Iterator[tuple[bytes, bytes]]:
    lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
    first = next(lines, b"")
    has_header = len(first.split()) == 2 and first.split()[1].isdigit()
    size = int(first.split()[1]) if has_header else len(first.split()) - 1
    for line in lines if has_header else chain([first], lines):
        word, _, values = line.strip().partition(b" ")
        if word and values.count(b" ") < size:  # a few of GloVe's words have spaces in them
            yield word, values


def _binary_entries(file: BufferedIOBase) -> Iterator[tuple[bytes, bytes]]:
    count, size = map(int, file.readline(100).split())
    for _ in range(count):
        word = b"".join(iter(lambda: file.read(1).strip(b" "), b"")).strip()
        if len(values := file.read(4 * size)) < 4 * size:
            raise ValueError("it ends too soon")
        yield word, values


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
