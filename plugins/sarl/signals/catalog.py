"""Choosing a signal for a training, and making it again from the model."""

from typing import Any

import numpy as np
import torch

from paperdesk import InputError, Panel
from paperdesk.learning.model import Model
from paperdesk.learning.model_validation import WEIGHTS_MISMATCH, require_tensors

from ..params import SarlParams
from .attention import NewsClassifier, common_words, documents_in
from .contract import Signal
from .embeddings import read_embeddings
from .encoder import TextClassifier
from .prices import PriceClassifier, SimulatedLabels

_ENOUGH_NEWS = 300  # bars of one symbol or another that have some
_WIDEST_VECTOR = 10_000


def new_signal(params: SarlParams, past: Panel, facts: dict[str, Any], seed: int) -> tuple[Signal, list[str]]:
    """An untrained signal for `past`, and its words. What else is needed to make it again goes into `facts`."""
    covered = len(documents_in(past)[0])
    facts["signal"] = name = params.signal
    if name == "auto":
        facts["signal"] = name = "news" if covered >= _ENOUGH_NEWS or params.embeddings else "prices"
    if name in ("news", "text") and covered < _ENOUGH_NEWS:
        skipped = past.news.describe_skipped() if past.news else ""
        raise InputError(
            f"signal = {name!r} needs news on {_ENOUGH_NEWS} of the symbols' training bars, and {covered} have any. "
            f"Add a news file with symbol, time and headline, or set signal=prices. {skipped}".strip()
        )
    words, vectors = common_words(past) if name == "news" else [], None
    if name == "news" and params.embeddings:
        words, vectors = read_embeddings(params.embeddings, set(words))
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        signal = _signal(params, facts, words, vectors)
    if isinstance(signal, TextClassifier):
        facts["encoder"] = signal.encoder.identity
    return signal, words


def signal_tensors(signal: Signal, words: list[str]) -> dict[str, np.ndarray]:
    tensors = {f"signal.{name}": tensor.numpy().copy() for name, tensor in signal.state_dict().items()}
    return tensors | {"words": np.frombuffer(" ".join(word.replace(" ", "_") for word in words).encode(), np.uint8)}


def load_signal(signal: Signal, tensors: dict[str, np.ndarray]) -> None:
    signal.load_state_dict({name: torch.tensor(tensors[f"signal.{name}"]) for name in signal.state_dict()})


def trained_signal(params: SarlParams, model: Model) -> Signal:
    """In float64, since float32 sums differ in their last bits from one batch size to the next."""
    facts, tensors = model.manifest.facts, model.tensors
    # Simulated labels read the future, which the reports and the daemon know from the parameter alone.
    if facts["signal"] not in (("news", "prices") if params.signal == "auto" else (params.signal,)):
        raise InputError(WEIGHTS_MISMATCH)
    words, vectors = _vocabulary(tensors) if facts["signal"] == "news" else ([], None)
    signal = _signal(params, facts, words, vectors)
    if isinstance(signal, TextClassifier) and signal.encoder.identity != facts.get("encoder"):
        raise InputError(f"encoder = {params.encoder!r} has changed since the model was trained. Train it again.")
    require_tensors(model, {f"signal.{name}": tuple(tensor.shape) for name, tensor in signal.state_dict().items()})
    load_signal(signal, tensors)
    return signal.double()


def _vocabulary(tensors: dict[str, np.ndarray]) -> tuple[list[str], np.ndarray]:
    text = tensors.get("words", np.empty(0)).tobytes().decode(errors="replace")
    words, table = text.split(" ") if text else [], tensors.get("signal.embedding.weight", np.empty(0))
    if table.shape[:-1] != (len(words) + 1,) or not 0 < table.shape[1] <= _WIDEST_VECTOR or table.dtype != np.float32:
        raise InputError(WEIGHTS_MISMATCH)
    return words, table[1:]


def _signal(params: SarlParams, facts: dict[str, Any], words: list[str], vectors: np.ndarray | None) -> Signal:
    match facts["signal"]:
        case "prices":
            return PriceClassifier(params, facts["usual_move"])
        case "news":
            return NewsClassifier(params, words, vectors)
        case "text":
            return TextClassifier(params)
        case "simulated":
            return SimulatedLabels(params)
    return Signal(params)
