"""The policy network that writes formulas token by token, and the search that trains it by reinforcement learning."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.learning.policy_gradient import ON_POLICY, DiscreteSAC, Rollout, estimate_advantages
from paperdesk.learning.training import divergence_error

from .params import FactorsParams
from .search import Proposals, RandomSearch

_HEADS = 4  # of attention
_MLP_WIDTH = 64
_MASKED_LOGIT = -1e9  # finite, so that entropies and their gradients are too


class _Recurrent(nn.Module):
    def __init__(self, params: FactorsParams) -> None:
        super().__init__()
        rnn_cls = nn.LSTM if params.encoder == "lstm" else nn.GRU
        self.cells = rnn_cls(params.width, params.width, params.layers, batch_first=True)

    def forward(self, embedded: Tensor) -> Tensor:
        return self.cells(embedded)[0]


class _Transformer(nn.Module):
    def __init__(self, params: FactorsParams) -> None:
        super().__init__()
        block = partial(nn.TransformerEncoderLayer, dropout=0, batch_first=True, norm_first=True)
        self.blocks = nn.ModuleList(block(params.width, _HEADS, 2 * params.width) for _ in range(params.layers))

    def forward(self, embedded: Tensor) -> Tensor:
        causal_mask = nn.Transformer.generate_square_subsequent_mask(embedded.shape[1])
        for block in self.blocks:
            embedded = block(embedded, causal_mask, is_causal=True)
        return embedded


class _Linear(nn.Module):
    """A linear map for each token position. After mean pooling, this equals one map of the flattened embeddings."""

    def __init__(self, params: FactorsParams) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.randn(MAX_TOKENS, params.width, params.width) / params.width**0.5)

    def forward(self, embedded: Tensor) -> Tensor:
        return torch.einsum("dpi,pio->dpo", embedded, self.maps[: embedded.shape[1]])


class FormulaPolicy(nn.Module):
    """An actor and a critic that share a causal encoder of a formula's tokens. For SAC, the critic is twin Q-values."""

    def __init__(self, grammar: Grammar, params: FactorsParams) -> None:
        super().__init__()
        width, size = params.width, len(grammar.vocabulary)
        self._value_shape = (2, size) if params.search == "sac" else ()
        self.embedding = nn.Embedding(size, width)
        self.encoder = {"linear": _Linear, "transformer": _Transformer}.get(params.encoder, _Recurrent)(params)
        self.actor, self.critic = _head(width, size), _head(width, torch.Size(self._value_shape).numel())
        angles = torch.arange(MAX_TOKENS)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self._positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self._prior = torch.from_numpy(grammar.prior)

    def forward(self, states: Tensor) -> tuple[Categorical, Tensor]:
        """Return each step's policy and values. `states` is formulas × steps × (the token written, the legal mask)."""
        encoded = self._encode(states[:, :-1, 0].long())
        logits = (self.actor(encoded) + self._prior).masked_fill(states[..., 1:] == 0, _MASKED_LOGIT)
        values = self.critic(encoded).view(*encoded.shape[:2], *self._value_shape)
        return Categorical(logits=logits, validate_args=False), values

    def next_logits(self, tokens: Tensor) -> Tensor:
        """Return the logits of the next token after each row of `tokens`, to be added to the grammar's prior."""
        return self.actor(self._encode(tokens)[:, -1])

    def _encode(self, tokens: Tensor) -> Tensor:
        tokens = nn.functional.pad(tokens, (1, 0))  # the end token also serves as the start token
        length = tokens.shape[1]
        encoded = self.encoder(self.embedding(tokens) + self._positions[:length])
        return encoded.cumsum(1) / torch.arange(1, length + 1)[:, None]


def _head(width: int, outputs: int) -> nn.Module:
    """Return an MLP whose output starts near zero, so that the first policy is the grammar's prior."""
    last = nn.Linear(_MLP_WIDTH, outputs)
    nn.init.normal_(last.weight, std=0.01)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(width, _MLP_WIDTH), nn.Tanh(), nn.Linear(_MLP_WIDTH, _MLP_WIDTH), nn.Tanh(), last)


class PolicySearch(RandomSearch):
    """A search in which a policy network writes each formula, and gets the pool's reward at its last token."""

    def __init__(self, grammar: Grammar, params: FactorsParams, seed: int) -> None:
        super().__init__(grammar, params, seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._policy = FormulaPolicy(grammar, params)
        self._learner = ON_POLICY.get(params.search, DiscreteSAC)(self._policy, params)

    @torch.no_grad()
    def propose(self, generator: np.random.Generator) -> Proposals:
        def next_logits(tokens: np.ndarray) -> np.ndarray:
            logits = self._policy.next_logits(torch.from_numpy(tokens)).numpy()
            if not np.isfinite(logits).all():
                raise divergence_error(self._params.learning_rate)
            return logits

        self._batch = self._grammar.sample(self._params.rollout, generator, next_logits)
        return self._batch.formulas

    def learn(self, proposals: Proposals, rewards: np.ndarray, ics: np.ndarray, generator: np.random.Generator) -> None:
        tokens, legal, mask = map(torch.from_numpy, (self._batch.tokens, self._batch.legal, self._batch.mask))
        states = torch.cat([tokens[..., None], legal], dim=-1).to(torch.uint8)
        done = ~torch.nn.functional.pad(mask[:, 1:], (0, 1))
        step_rewards = torch.from_numpy(rewards).float()[:, None] * (done & mask)
        if isinstance(self._learner, DiscreteSAC):
            self._learner.update(states, tokens, step_rewards, mask, generator)
            return
        with torch.no_grad():
            values = self._policy(states)[1]
        advantages, returns = estimate_advantages(step_rewards, values, done, self._params.discount, self._params.gae)
        self._learner.update(Rollout(states, tokens, advantages, returns, mask), generator)

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._learner.snapshot()

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._learner.restore(arrays)
