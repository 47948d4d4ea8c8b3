"""Word vectors from a GloVe, word2vec or fastText file."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

import numpy as np

from paperdesk import InputError

_COMMONEST = 20_000  # of the file's words are kept even if training never met them; such files list these first
_LONGEST_LINE = 100_000
_FIX = "Give GloVe's .txt, fastText's .vec, or word2vec's .txt or .bin; each may be gzipped."


def read_embeddings(path: Path, wanted: Collection[str]) -> tuple[list[str], np.ndarray]:
    """Words in lower case, each with the vector of its first spelling."""
    found: dict[str, np.ndarray] = {}
    binary = ".bin" in path.suffixes
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            for number, (spelling, values) in enumerate(_binary(file) if binary else _text(file)):
                word = spelling.decode(errors="replace").casefold()
                if word not in found and (number < _COMMONEST or word in wanted):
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


def _text(file: BufferedIOBase) -> Iterator[tuple[bytes, bytes]]:
    lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
    first = next(lines, b"")
    has_header = len(first.split()) == 2 and first.split()[1].isdigit()
    size = int(first.split()[1]) if has_header else len(first.split()) - 1
    for line in lines if has_header else chain([first], lines):
        word, _, values = line.strip().partition(b" ")
        if word and values.count(b" ") < size:  # a few of GloVe's words have spaces in them
            yield word, values


def _binary(file: BufferedIOBase) -> Iterator[tuple[bytes, bytes]]:
    count, size = map(int, file.readline(100).split())
    for _ in range(count):
        word = b"".join(iter(lambda: file.read(1).strip(b" "), b"")).strip()
        if len(values := file.read(4 * size)) < 4 * size:
            raise ValueError("it ends too soon")
        yield word, values
