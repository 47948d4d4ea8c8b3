"""The hierarchical attention network (Yang et al., 2016), over the news of one symbol in one bar."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from paperdesk import Panel
from paperdesk.market.news import Story
from paperdesk.market.text import words_of

from ..params import SarlParams
from .contract import Classifier, Examples

EMBEDDING_SIZE = 32
_UNITS = 50  # in each direction
_MAX_WORDS, _MAX_SENTENCES, _BODY_SENTENCES = 48, 24, 3
_MAX_VOCABULARY, _RAREST = 20_000, 3
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])")


def documents_in(panel: Panel) -> tuple[np.ndarray, np.ndarray, list[list[Story]]]:
    """The rows and columns that have news, and the stories of each."""
    cells = panel.news.about(panel.symbols) if panel.news else {}
    rows, columns = np.array(list(cells), int).reshape(-1, 2).T
    return rows, columns, list(cells.values())


def sentences_of(stories: Sequence[Story]) -> list[list[str]]:
    """The words of the newest headlines and, if there is room, of each body's first sentences."""
    bodies = [sentence for story in stories for sentence in _SENTENCE_END.split(story.body)[:_BODY_SENTENCES]]
    sentences = [words_of(text)[:_MAX_WORDS] for text in (*bodies, *(story.headline for story in stories))]
    return [words for words in sentences if words][-_MAX_SENTENCES:]


def common_words(panel: Panel) -> list[str]:
    sentences = (sentence for stories in documents_in(panel)[2] for sentence in sentences_of(stories))
    counts = Counter(word for sentence in sentences for word in sentence)
    return [word for word, count in counts.most_common(_MAX_VOCABULARY) if count >= _RAREST]


class NewsClassifier(Classifier):
    reads_news = True

    def __init__(self, params: SarlParams, words: Sequence[str], vectors: np.ndarray | None = None) -> None:
        """`vectors` has a row for each word, and stays as it is. Without it, they are learned."""
        super().__init__(params, 2 * _UNITS)
        self._numbers = {word: number for number, word in enumerate(words, 1)}  # 0 is any other word
        table = 0.1 * torch.randn(len(words), EMBEDDING_SIZE) if vectors is None else torch.tensor(vectors)
        table = nn.functional.pad(table, (0, 0, 1, 0))
        self.embedding = nn.Embedding.from_pretrained(table, freeze=vectors is not None, padding_idx=0)
        self.heeded = nn.Buffer(torch.ones(len(table), dtype=torch.bool))
        self.hints = nn.Buffer(torch.zeros(len(table), 1))
        self.over_words, self.over_sentences = _Attention(table.shape[1]), _Attention(2 * _UNITS)

    def examples(self, panel: Panel) -> Examples:
        rows, columns, stories = documents_in(panel)
        documents = [
            [torch.tensor([self._numbers.get(word, 0) for word in words]) for words in sentences_of(each)]
            for each in stories
        ]
        return Examples(rows, columns, lambda numbers: [documents[number] for number in numbers])

    def survey(self, examples: Examples, numbers: np.ndarray, moves: np.ndarray) -> None:
        """Heed only the words whose moves stand out, and put those of one direction close together.

        Left to itself, it learns a few thousand examples by heart before it finds such words.
        """
        from scipy.stats import false_discovery_control, norm  # slow to import, and trading does without

        if self.params.false_words == 1 or not self.embedding.weight.requires_grad:
            return
        documents = [np.unique(np.concatenate(document)) for document in examples.inputs(numbers)]
        words, size = np.concatenate(documents), len(self.heeded)
        surprises = ((moves - moves.mean()) / (moves.std() + 1e-12)).clip(-3, 3)
        totals = np.bincount(words, surprises.repeat([len(document) for document in documents]), size)
        luck = 2 * norm.sf(np.abs(totals) / np.sqrt(np.bincount(words, minlength=size) * surprises.var() + 1e-12))
        self.heeded.copy_(torch.from_numpy(false_discovery_control(luck) <= self.params.false_words))
        self.hints[:, 0] = torch.from_numpy(np.sign(totals)) * self.heeded

    def forward(self, documents: list[list[Tensor]]) -> Tensor:
        sentences = [sentence for document in documents for sentence in document]
        words = pad_sequence(sentences)
        vectors = self.embedding(words * self.heeded[words]) + self.hints[words]
        meanings = self.over_words(vectors, [len(sentence) for sentence in sentences])
        lengths = [len(document) for document in documents]
        return self.over_sentences(pad_sequence(meanings.split(lengths)), lengths)


class _Attention(nn.Module):
    """A GRU in each direction, and a learned weighting of its steps. Padding has no say."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, _UNITS, bidirectional=True)
        self.relevance = nn.Sequential(nn.Linear(2 * _UNITS, 2 * _UNITS), nn.Tanh(), nn.Linear(2 * _UNITS, 1, False))

    def forward(self, sequences: Tensor, lengths: list[int]) -> Tensor:
        steps, counts = pad_packed_sequence(self.gru(pack_padded_sequence(sequences, lengths, enforce_sorted=False))[0])
        padding = (torch.arange(len(steps))[:, None] >= counts)[..., None]
        return (steps * self.relevance(steps).masked_fill(padding, -torch.inf).softmax(0)).sum(0)
