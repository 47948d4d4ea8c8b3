"""The signals made from prices, and the functions that create any signal for training or rebuild it from a model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paperdesk import InputError, Panel
from paperdesk.learning.device import upload
from paperdesk.learning.model import WEIGHTS_MISMATCH, Model, require_tensors

from .classifier import Classifier, Examples, Signal
from .features import future_returns, log_returns, ready_mask
from .news import NewsClassifier, TextClassifier, documents_in, sentences_in
from .params import SarlParams
from .vocabulary import vocabulary_for

_MAX_RETURN = 6.0  # in volatilities
MIN_DOCUMENTS = 300  # pairs of a bar and a symbol that have news
_MAX_WIDTH = 10_000  # of a stored word vector


class PriceClassifier(Classifier):
    """An LSTM that predicts a symbol's next move from its last returns."""

    batch = 256

    def __init__(self, params: SarlParams, volatility: float) -> None:
        super().__init__(params, params.hidden)
        self._volatility = volatility
        self.lstm = nn.LSTM(1, params.hidden)

    def examples(self, panel: Panel) -> Examples:
        returns = (log_returns(panel) / self._volatility).clip(-_MAX_RETURN, _MAX_RETURN)
        rows, columns = np.nonzero(ready_mask(panel, self.params.window))
        table = upload(returns.ravel(), self.device).to(self.head.weight.dtype)
        cells = np.ravel_multi_index((rows, columns), returns.shape)
        lags = torch.arange(2 - self.params.window, 1, device=self.device)[:, None] * returns.shape[1]
        return Examples(rows, columns, lambda indices: table.take(upload(cells[indices], self.device) + lags))

    def forward(self, returns: Tensor) -> Tensor:
        return self.lstm(returns[..., None])[0][-1]


class SimulatedLabels(Signal):
    """The true next moves, randomly dropped and flipped, as in the paper. The daemon refuses this look-ahead.

    Labels go first to the bars on which a symbol has news, so that they are as uneven as the real signal.
    """

    def __init__(self, params: SarlParams, news_share: float) -> None:
        """`news_share` is the share of the symbols' training bars that have news."""
        super().__init__(params)
        density = news_share if params.density is None else params.density
        self._chance_without_news = (density - news_share) / (1 - news_share) if density > news_share else 0.0
        self._chance_with_news = density / news_share if news_share else density

    def predict(self, panel: Panel) -> np.ndarray:
        truth = np.sign(future_returns(panel, self.params.labels))
        drop_draws, flip_draws = np.random.default_rng(abs(panel.clock["time"][0])).random((2, *truth.shape))
        labels = np.where(flip_draws < self.params.accuracy, truth, -truth)
        chances = np.full(truth.shape, self._chance_without_news)
        chances[documents_in(panel)[:2]] = self._chance_with_news
        return np.where((drop_draws < chances) & (truth != 0), labels, np.nan)[..., None]


def new_signal(params: SarlParams, past: Panel, facts: dict[str, Any], seed: int) -> tuple[Signal, list[str]]:
    """Return an untrained signal for `past` and its vocabulary, and add to `facts` what is needed to rebuild it."""
    name = params.signal
    covered = len(documents_in(past)[0])
    if name == "auto":
        name = "news" if covered >= MIN_DOCUMENTS or params.embeddings else "prices"
    facts["signal"] = name
    if name in ("news", "text") and covered < MIN_DOCUMENTS:
        skipped = past.news.describe_skipped() if past.news else ""
        raise InputError(
            f"signal = {name!r} needs news on {MIN_DOCUMENTS} of the symbols' training bars, and {covered} have any. "
            f"Add a news file with symbol, time and headline, or set signal=prices. {skipped}".strip()
        )
    if name == "simulated":
        facts["news_share"] = covered / past.bars.size
        if params.density is None and not covered:
            raise InputError("density = none gives a label to each bar with news, and none has any. Set a share.")
    words, vectors = vocabulary_for(params, sentences_in(past)) if name == "news" else ([], None)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        signal = _build(params, facts, words, vectors)
    if isinstance(signal, TextClassifier):
        facts["encoder"] = signal.encoder.identity
    return signal, words


def signal_tensors(signal: Signal, words: list[str]) -> dict[str, np.ndarray]:
    tensors = {f"signal.{name}": tensor.numpy(force=True).copy() for name, tensor in signal.state_dict().items()}
    return tensors | {"words": np.frombuffer(" ".join(word.replace(" ", "_") for word in words).encode(), np.uint8)}


def load_signal(signal: Signal, tensors: dict[str, np.ndarray]) -> None:
    signal.load_state_dict({name: torch.tensor(tensors[f"signal.{name}"]) for name in signal.state_dict()})


def trained_signal(params: SarlParams, model: Model) -> Signal:
    """Rebuild a model's signal in float64, since float32 sums differ in their last bits between batch sizes."""
    facts, tensors = model.manifest.facts, model.tensors
    # Simulated labels read the future, which the reports and the daemon know from the parameter alone.
    if facts["signal"] not in (("news", "prices") if params.signal == "auto" else (params.signal,)):
        raise InputError(WEIGHTS_MISMATCH)
    words, vectors = [], None
    if facts["signal"] == "news":
        text = tensors.get("words", np.empty(0)).tobytes().decode(errors="replace")
        words = text.split(" ") if text else []
        table = tensors.get("signal.embedding.weight", np.empty(0))
        if table.shape[:-1] != (len(words) + 1,) or not 0 < table.shape[1] <= _MAX_WIDTH or table.dtype != np.float32:
            raise InputError(WEIGHTS_MISMATCH)
        vectors = table[1:]  # row 0 is for unknown words
    signal = _build(params, facts, words, vectors)
    if isinstance(signal, TextClassifier) and signal.encoder.identity != facts.get("encoder"):
        raise InputError(f"encoder = {params.encoder!r} has changed since the model was trained. Train it again.")
    require_tensors(model, {f"signal.{name}": tuple(tensor.shape) for name, tensor in signal.state_dict().items()})
    load_signal(signal, tensors)
    return signal.double()


def _build(params: SarlParams, facts: dict[str, Any], words: list[str], vectors: np.ndarray | None) -> Signal:
    if facts["signal"] == "prices":
        return PriceClassifier(params, facts["usual_move"])
    if facts["signal"] == "news":
        return NewsClassifier(params, words, vectors)
    if facts["signal"] == "simulated":
        return SimulatedLabels(params, facts.get("news_share", 0.0))
    return TextClassifier(params) if facts["signal"] == "text" else Signal(params)
