"""The policy network that writes formulas token by token, and the search that trains it by reinforcement learning."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.learning.device import choose_device, deterministic_algorithms, upload
from paperdesk.learning.policy_gradient import (
    ON_POLICY,
    DiscreteSAC,
    Rollout,
    estimate_advantages,
    twice_differentiable,
)
from paperdesk.learning.training import divergence_error, one_torch_thread

from .params import FactorsParams
from .search import Proposals, RandomSearch

_HEADS = 4  # of attention
_MLP_WIDTH = 64
_MASKED_LOGIT = -1e9  # finite, so that entropies and their gradients are too
_LAUNCH_HANDICAP = 100  # a GPU gets these updates one kernel at a time, so only far larger ones than usual gain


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
        causal_mask = nn.Transformer.generate_square_subsequent_mask(embedded.shape[1], embedded.device)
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
        positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self._positions = nn.Buffer(positions, persistent=False)
        self._prior = nn.Buffer(torch.from_numpy(grammar.prior), persistent=False)
        # A product with this gives the running mean, since `cumsum` does not repeat to the bit on a GPU.
        running_mean = torch.ones(MAX_TOKENS, MAX_TOKENS).tril() / torch.arange(1, MAX_TOKENS + 1)[:, None]
        self._running_mean = nn.Buffer(running_mean, persistent=False)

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
        return self._running_mean[:length, :length] @ encoded


def _head(width: int, outputs: int) -> nn.Module:
    """Return an MLP whose output starts near zero, so that the first policy is the grammar's prior."""
    last = nn.Linear(_MLP_WIDTH, outputs)
    nn.init.normal_(last.weight, std=0.01)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(width, _MLP_WIDTH), nn.Tanh(), nn.Linear(_MLP_WIDTH, _MLP_WIDTH), nn.Tanh(), last)


class PolicySearch(RandomSearch):
    """A search in which a policy network writes each formula, and gets the pool's reward at its last token."""

    def __init__(self, grammar: Grammar, params: FactorsParams, seed: int, device: str = "cpu") -> None:
        super().__init__(grammar, params, seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._policy = FormulaPolicy(grammar, params)
        work = params.batch * MAX_TOKENS * sum(weight.numel() for weight in self._policy.encoder.parameters())
        updates = params.epochs * params.steps / (params.batch * MAX_TOKENS)
        self._device = choose_device(device, work / _LAUNCH_HANDICAP, updates)
        self._learner = ON_POLICY.get(params.search, DiscreteSAC)(self._policy.to(self._device), params)

    @contextmanager
    def running(self) -> Iterator[None]:
        with one_torch_thread(), twice_differentiable(), deterministic_algorithms(self._device):
            yield

    @torch.no_grad()
    def propose(self, generator: np.random.Generator) -> Proposals:
        def next_logits(tokens: np.ndarray) -> np.ndarray:
            logits = self._policy.next_logits(upload(tokens, self._device)).numpy(force=True)
            if not np.isfinite(logits).all():
                raise divergence_error(self._params.learning_rate)
            return logits

        self._batch = self._grammar.sample(self._params.rollout, generator, next_logits)
        return self._batch.formulas

    def learn(self, proposals: Proposals, rewards: np.ndarray, ics: np.ndarray, generator: np.random.Generator) -> None:
        arrays = self._batch.tokens, self._batch.legal, self._batch.mask, rewards.astype(np.float32)
        tokens, legal, mask, last_rewards = (upload(array, self._device) for array in arrays)
        states = torch.cat([tokens[..., None], legal], dim=-1).to(torch.uint8)
        done = ~torch.nn.functional.pad(mask[:, 1:], (0, 1))
        step_rewards = last_rewards[:, None] * (done & mask)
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
