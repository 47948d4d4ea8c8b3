"""The words and phrases that the news classifier knows, and their vectors from a file or from the model hub."""

import gzip
import math
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from io import BufferedIOBase
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from safetensors import safe_open

from paperdesk import InputError

from .params import SarlParams

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"  # the hub model whose input embeddings are used
_PRETRAINED_SIZE, _PRETRAINED_DEVIATION = 100, 0.4  # about those of GloVe's vectors
_MAX_VOCABULARY, _MIN_COUNT = 20_000, 3
_ALWAYS_KEPT = 20_000  # the first words of a set of vectors, which are its commonest, even if training never met them
_MAX_LINE_BYTES = 100_000
_FIX = "Give GloVe's .txt, fastText's .vec, or word2vec's .txt or .bin; each may be gzipped."

_JOINER = "_"  # between the words of a phrase, as in word2vec's files; no word contains it
_MAX_PHRASE_WORDS, _MIN_PHRASE_COUNT = 4, 5
_MIN_ASSOCIATION = 0.5  # normalised pointwise mutual information, which is 1 for words that only occur together


def vocabulary_for(params: SarlParams, sentences: list[list[str]]) -> tuple[list[str], np.ndarray | None]:
    """Return the words that a classifier of these sentences knows, and their vectors, or None to learn them."""
    if params.phrases:
        phrases = mine_phrases(sentences)
        sentences = [join_phrases(sentence, phrases) for sentence in sentences]
    counts = Counter(chain.from_iterable(sentences))
    words = [word for word, count in counts.most_common(_MAX_VOCABULARY) if count >= _MIN_COUNT]
    if params.embeddings:
        return read_embeddings(params.embeddings, set(words))
    return pretrained_vectors(words) if params.pretrained else (words, None)


def mine_phrases(sentences: list[list[str]]) -> set[str]:
    """Return the runs of 2 to 4 words that are frequent, and far more so than their parts would be by chance.

    Those are AutoPhrase's popularity and concordance (Shang et al., 2018). Its knowledge base and tagger are not used.
    """
    phrases: set[str] = set()
    for _ in range(2):  # the second pass joins phrases to their neighbours
        segmented = [join_phrases(sentence, phrases) for sentence in sentences]
        counts = Counter(chain.from_iterable(segmented))
        total = counts.total()
        for (left, right), count in Counter(chain.from_iterable(map(pairwise, segmented))).items():
            phrase = left + _JOINER + right
            association = math.log(count * total / (counts[left] * counts[right])) / math.log(total / count)
            if count >= _MIN_PHRASE_COUNT and association >= _MIN_ASSOCIATION:
                phrases.add(phrase)
    return {phrase for phrase in phrases if phrase.count(_JOINER) < _MAX_PHRASE_WORDS}


def join_phrases(words: list[str], phrases: Collection[str]) -> list[str]:
    """Return the words with each of these phrases joined into one, taking the longest first from the left."""
    joined, start = [], 0
    while start < len(words):
        runs = (_JOINER.join(words[start : start + length]) for length in range(_MAX_PHRASE_WORDS, 1, -1))
        joined.append(next((run for run in runs if run in phrases), words[start]))
        start += joined[-1].count(_JOINER) + 1
    return joined


def pretrained_vectors(wanted: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the `wanted` words and the commonest others, and vectors from a pretrained model's input embeddings.

    A word that the model spells in pieces gets their mean. The vectors are cut to their principal components.
    """
    pieces, table = _download_embeddings()
    rows = {piece: row for row, piece in enumerate(pieces)}
    common = [piece for piece in pieces if piece.isalnum()][:_ALWAYS_KEPT]
    spellings = {word: found for word in (*common, *wanted) if (found := _spelling(word, rows))}
    if not spellings.keys() & wanted:
        raise InputError(f"{PRETRAINED} has none of the news' words. Set pretrained=false to learn their vectors.")
    vectors = np.stack([table[found].mean(axis=0, dtype=float) for found in spellings.values()])
    vectors -= vectors.mean(axis=0)
    vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_PRETRAINED_SIZE:]
    # Rounding hides the last bits, which vary with the number of threads.
    return list(spellings), (vectors * _PRETRAINED_DEVIATION / vectors.std()).round(3).astype(np.float32)


def _download_embeddings() -> tuple[list[str], np.ndarray]:
    """Return the pretrained model's word pieces and their embeddings, from the hub's cache if they are there."""
    from huggingface_hub import hf_hub_download  # slow to import, and trading does without

    try:
        pieces, weights = (hf_hub_download(PRETRAINED, name) for name in ("vocab.txt", "model.safetensors"))
    except Exception as error:  # the hub's client has errors of many kinds
        raise InputError(
            f"The word vectors of {PRETRAINED} cannot be downloaded from huggingface.co ({type(error).__name__}). "
            "Set pretrained=false to learn vectors from the news, or embeddings=FILE for GloVe's or others."
        ) from None
    with safe_open(weights, "numpy") as file:
        return Path(pieces).read_text("utf-8").split("\n"), file.get_tensor("embeddings.word_embeddings.weight")


def _spelling(phrase: str, rows: dict[str, int]) -> list[int]:
    """Return the rows of the longest pieces that spell a word or phrase from the left, as WordPiece does, or []."""
    found = []
    for word in phrase.split(_JOINER):
        start = 0
        while start < len(word):
            prefix = "##" if start else ""
            end = next((end for end in range(len(word), start, -1) if prefix + word[start:end] in rows), None)
            if end is None:
                return []
            found.append(rows[prefix + word[start:end]])
            start = end
    return found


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
