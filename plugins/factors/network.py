"""The policy that writes formulas. It reads a whole draft at once, and each place sees only what came before."""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from paperdesk.formulas.grammar import MAX_TOKENS, Grammar

from .params import FactorsParams

_HEAD_WIDTH, _ATTENTION_HEADS = 64, 4
_NEVER = -1e9  # finite, so that entropies and their slopes are too


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU], width: int, layers: int) -> None:
        super().__init__()
        self.cells = kind(width, width, layers, batch_first=True)

    def forward(self, embedded: Tensor) -> Tensor:
        return self.cells(embedded)[0]


class Attention(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, _ATTENTION_HEADS, 2 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )

    def forward(self, embedded: Tensor) -> Tensor:
        later = nn.Transformer.generate_square_subsequent_mask(embedded.shape[1])
        for block in self.blocks:
            embedded = block(embedded, later, is_causal=True)
        return embedded


class Flat(nn.Module):
    """A linear map for each place. Once they are pooled, that is one map of the flattened embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.randn(MAX_TOKENS, width, width) / width**0.5)

    def forward(self, embedded: Tensor) -> Tensor:
        return torch.einsum("dpi,pio->dpo", embedded, self.maps[: embedded.shape[1]])


class FormulaPolicy(nn.Module):
    """The actor and the critic share the encoder. SAC's critic is two values for each token."""

    def __init__(self, grammar: Grammar, params: FactorsParams) -> None:
        super().__init__()
        width, size = params.width, len(grammar.vocabulary)
        self._value_shape = (2, size) if params.search == "sac" else ()
        self.embedding = nn.Embedding(size, width)
        self.encoder = _encoder(params)
        self.actor, self.critic = _head(width, size), _head(width, torch.Size(self._value_shape).numel())
        angles = torch.arange(MAX_TOKENS)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self._positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self._prior = torch.from_numpy(grammar.prior)

    def forward(self, states: Tensor) -> tuple[Categorical, Tensor]:
        """States are drafts × places × the token written there, followed by a flag for each token that was legal."""
        encoded = self._encode(states[:, :-1, 0].long())
        logits = (self.actor(encoded) + self._prior).masked_fill(states[..., 1:] == 0, _NEVER)
        values = self.critic(encoded).view(*encoded.shape[:2], *self._value_shape)
        return Categorical(logits=logits, validate_args=False), values

    def prefer(self, tokens: Tensor) -> Tensor:
        """Logits for the token after these, to add to the grammar's prior."""
        return self.actor(self._encode(tokens)[:, -1])

    def _encode(self, tokens: Tensor) -> Tensor:
        tokens = nn.functional.pad(tokens, (1, 0))  # the end's token also stands for the beginning
        places = tokens.shape[1]
        encoded = self.encoder(self.embedding(tokens) + self._positions[:places])
        return encoded.cumsum(1) / torch.arange(1, places + 1)[:, None]


def _encoder(params: FactorsParams) -> nn.Module:
    if params.encoder == "linear":
        return Flat(params.width)
    if params.encoder == "transformer":
        return Attention(params.width, params.layers)
    return Recurrent(nn.LSTM if params.encoder == "lstm" else nn.GRU, params.width, params.layers)


def _head(width: int, outputs: int) -> nn.Module:
    """It begins near zero, so that the first policy is the grammar's prior."""
    last = nn.Linear(_HEAD_WIDTH, outputs)
    nn.init.normal_(last.weight, std=0.01)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(width, _HEAD_WIDTH), nn.Tanh(), nn.Linear(_HEAD_WIDTH, _HEAD_WIDTH), nn.Tanh(), last)
