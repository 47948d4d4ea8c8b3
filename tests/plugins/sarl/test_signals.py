import gzip
import sys
from dataclasses import replace
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import pytest
import torch
from paperdesk.feeds.simulated import ENGLISH
from paperdesk.plugins.sarl import news
from paperdesk.plugins.sarl.classifier import OutOfFoldPredictor, directional_accuracy
from paperdesk.plugins.sarl.params import SarlParams
from paperdesk.plugins.sarl.signals import PriceClassifier, SimulatedLabels
from paperdesk.plugins.sarl.vocabulary import join_phrases, mine_phrases, pretrained_vectors, read_embeddings
from safetensors.numpy import save_file
from scipy.signal import lfilter

from paperdesk import InputError
from paperdesk.market.news import words_of
from tests.markets import panel_of, walks
from tests.plugins.sarl.planted import planted, trained, unseen

QUICK = {"folds": 2, "classifier_steps": 75, "steps": 1}
VECTORS = {"Up": [1.0, 2.0], "up": [9.0, 9.0], "跌": [-0.5, 0.25]}
LINES = "".join(f"{word} {x} {y}\n" for word, (x, y) in VECTORS.items())


def swinging(seed, count=900):
    """Each move undoes 60% of the one before, so that its sign tells the next one's 70% of the time."""
    moves = lfilter([1], [1, 0.6], np.random.default_rng(seed).normal(0, 0.01, (3, count)))
    return dict(zip("ABC", 50 * np.exp(moves.cumsum(axis=1)), strict=True))


def scores_of(closes):
    torch.manual_seed(0)
    params = SarlParams(window=6, folds=3, classifier_steps=100, classifier_rate=0.02)
    predictor = OutOfFoldPredictor(PriceClassifier(params, 0.01), panel_of(closes), range(5, 605), 0)
    for fold in range(3):
        assert predictor.fit(fold, np.inf)
        predictor.predict(fold)
    return predictor.predictions[..., 0]


def test_the_lstm_learns_a_pattern_and_no_reading_depends_on_a_later_bar():
    closes = swinging(0)
    scores = scores_of(closes)
    assert np.isnan(scores[:205]).all()
    assert 0.66 < directional_accuracy(scores[:-1], np.diff(list(closes.values())).T)["accuracy"] < 0.74
    for row in (205, 405):  # a fold's first reading, whose own move comes next
        changed = scores_of(
            {name: np.append(values[: row + 1], swinging(1)[name][row + 1 :]) for name, values in closes.items()}
        )
        np.testing.assert_array_equal(changed[: row + 1], scores[: row + 1])
        assert (changed[row + 1] != scores[row + 1]).all()


def test_accuracy_leaves_out_flat_moves_and_silence():
    scores, moves = np.array([0.2, -0.1, 0.3, np.nan, -0.4, 0.1]), np.array([1, 1, 1, -1, 0, -1])
    assert directional_accuracy(scores, moves) == {"accuracy": 0.5, "majority": 0.75, "moves": 4}


def test_simulated_labels_have_their_accuracy_and_density():
    closes = walks(0, 5_000)
    labels = SimulatedLabels(SarlParams(accuracy=0.7, density=0.2), 0.0).predict(panel_of(closes))[:-2, :, 0]
    truth = np.sign(np.diff(list(closes.values())).T[:-1])
    assert np.isfinite(labels).mean() == pytest.approx(0.2, abs=0.015)
    assert (labels == truth).sum() / np.isfinite(labels).sum() == pytest.approx(0.7, abs=0.03)


def test_simulated_labels_fall_on_the_days_with_news_first():
    panel = planted()
    has_news = np.zeros(panel.bars.shape, bool)
    has_news[tuple(zip(*panel.news.about(panel.symbols), strict=True))] = True
    share = has_news.mean()

    def labelled(density):
        return np.isfinite(SimulatedLabels(SarlParams(density=density), share).predict(panel)[..., 0])

    same, thinner, denser = map(labelled, (None, share / 2, (1 + share) / 2))
    assert not (same | thinner)[~has_news].any()
    assert same[has_news].mean() > 0.95  # a flat move has no label
    assert (thinner[has_news].mean(), denser[~has_news].mean()) == pytest.approx((0.5, 0.5), abs=0.04)


def test_words_that_occur_together_become_phrases():
    others = np.random.default_rng(0).choice(list("abcdefgh"), (300, 6)).tolist()
    phrases = mine_phrases(
        [[*words, "new", "york", "times"] if n % 30 == 0 else words for n, words in enumerate(others)]
    )
    assert join_phrases(["a", "b", "new", "york", "times", "new"], phrases) == ["a", "b", "new_york_times", "new"]
    assert mine_phrases([["up", "again"]] * 9) == {"up_again"}


def test_pretrained_vectors_are_the_means_of_a_words_pieces(monkeypatch, tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\nsoar\n##s\nsink")
    table = np.float32([[9, 9], [2, 0], [0, 2], [-2, 0]])
    save_file({"embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors")
    hub = SimpleNamespace(hf_hub_download=lambda model, name: str(tmp_path / name))
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    words, vectors = pretrained_vectors(["soars", "rises"])
    assert words == ["soar", "sink", "soars"]
    distances = np.linalg.norm(vectors[0] - vectors[1:], axis=1)
    assert distances[1] / distances[0] == pytest.approx(2**0.5 / 4, abs=2e-3)
    hub.hf_hub_download = lambda model, name: (tmp_path / "absent").read_text()
    with pytest.raises(InputError, match=r"cannot be downloaded.*pretrained=false"):
        pretrained_vectors(["soars"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", (LINES + ". . . 7 7\n").encode()),
        ("fasttext.vec.gz", gzip.compress(f"3 2\n{LINES}".replace("\n", " \n").encode())),
        ("word2vec.bin", b"3 2\n" + b"\n".join(f"{w} ".encode() + np.float32(v).tobytes() for w, v in VECTORS.items())),
    ],
    ids=["glove", "fasttext", "word2vec"],
)
def test_embedding_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    words, vectors = read_embeddings(tmp_path / name, {"up"})
    assert (words, vectors.tolist()) == (["up", "跌"], [[1, 2], [-0.5, 0.25]])


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("empty.txt", b"", "no word vectors"),
        ("prose.txt", b"up and down\n", "no word vectors"),
        ("ragged.txt", b"up 1 2\ndown 1\n", "no word vectors"),
        ("cut.bin", b"2 300\nup 1234", "ends too soon"),
        ("fasttext.bin", b"\xba\x16\x4f\x2f\x0c\0\0\0", r"fastText's \.vec"),
        ("plain.gz", b"up 1 2\n", "cannot be read"),
        ("french.txt", b"hausse 1 2\n", "none of the news' words"),
    ],
)
def test_bad_embedding_files(tmp_path, name, content, fault):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=fault):
        read_embeddings(tmp_path / name, {"up"})


def test_given_vectors_carry_over_to_words_that_training_never_met(tmp_path):
    lines = [f"{word} {sign} 0.5" for sign, kind in ((1, "up"), (-1, "down")) for word in ENGLISH[kind]]
    (tmp_path / "glove.txt").write_text("\n".join([*lines, "soars 1 0.5", "sinks -1 0.5"]))
    model = trained(planted(), embeddings=tmp_path / "glove.txt", **QUICK)
    (tmp_path / "glove.txt").unlink()
    panel = planted()[-260:]
    for word, sign in (("soars", 1), ("sinks", -1)):
        rows = [[story._replace(headline=f"it {word} a b c d e f") for story in row] for row in panel.news.rows]
        scores = unseen(model, replace(panel, news=replace(panel.news, rows=rows))).features["_signal_score"]
        assert np.nanmin(sign * scores) > 0.2


@pytest.fixture
def text_extra(monkeypatch, tmp_path):
    """Stands in for sentence-transformers, with a model that adds up a random vector for each word."""

    class Model:
        encoded, salt = 0, 0

        def __init__(self, name, **options):
            if name == "absent":
                raise OSError("no such repository\nand much more")

        def double(self):
            return self

        def encode(self, texts, **options):
            Model.encoded += len(texts)
            return np.array([sum(map(self.vector, words_of(text))) for text in texts]) / 24

        def vector(self, word):
            return np.random.default_rng([Model.salt, crc32(word.encode())]).normal(size=64)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=Model))
    yield Model
    news._load.cache_clear()


def test_an_encoders_vectors_are_learned_from_and_stored_and_a_changed_one_is_refused(text_extra):
    model = trained(planted(), signal="text", **QUICK | {"classifier_steps": 200})
    assert model.manifest.facts["accuracy"]["in validation"]["accuracy"] > 0.57
    first, text_extra.encoded = unseen(model, planted()[-100:]), 0
    np.testing.assert_array_equal(
        unseen(model, planted()[-100:]).features["_signal_score"], first.features["_signal_score"]
    )
    assert text_extra.encoded == 1  # only the sentence by which it is recognised
    text_extra.salt = 1
    with pytest.raises(InputError, match="has changed since"):
        unseen(model, planted())
    with pytest.raises(InputError, match=r"encoder = 'absent' cannot be loaded \(no such repository\)"):
        trained(planted(), signal="text", encoder="absent")
