"""The searches that learn: a policy writes each formula, and is rewarded at its end."""

import numpy as np
import torch

from paperdesk.formulas.grammar import Grammar
from paperdesk.learning.policy_gradient.on_policy import ON_POLICY
from paperdesk.learning.policy_gradient.rollout import Rollout, estimate_advantages
from paperdesk.learning.policy_gradient.sac import DiscreteSAC
from paperdesk.learning.training import divergence_error

from .network import FormulaPolicy
from .params import FactorsParams
from .searches import Proposals, RandomSearch


class PolicySearch(RandomSearch):
    def __init__(self, grammar: Grammar, params: FactorsParams, seed: int) -> None:
        super().__init__(grammar, params, seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._policy = FormulaPolicy(grammar, params)
        self._learner = ON_POLICY.get(params.search, DiscreteSAC)(self._policy, params)

    @torch.no_grad()
    def propose(self, generator: np.random.Generator) -> Proposals:
        def prefer(tokens: np.ndarray) -> np.ndarray:
            logits = self._policy.prefer(torch.from_numpy(tokens)).numpy()
            if not np.isfinite(logits).all():
                raise divergence_error(self._params.learning_rate)
            return logits

        self._drafts = self._grammar.write(self._params.rollout, generator, prefer)
        return self._drafts.formulas

    def learn(self, proposals: Proposals, rewards: np.ndarray, ics: np.ndarray, generator: np.random.Generator) -> None:
        tokens, legal, mask = map(torch.from_numpy, self._drafts[1:])
        states = torch.cat([tokens[..., None], legal], dim=-1).to(torch.uint8)
        ended = ~torch.nn.functional.pad(mask[:, 1:], (0, 1))
        paid = torch.from_numpy(rewards).float()[:, None] * (ended & mask)
        if isinstance(self._learner, DiscreteSAC):
            self._learner.update(states, tokens, paid, mask, generator)
            return
        with torch.no_grad():
            values = self._policy(states)[1]
        advantages, returns = estimate_advantages(paid, values, ended, self._params.discount, self._params.gae)
        self._learner.update(Rollout(states, tokens, advantages, returns, mask), generator)

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._learner.snapshot()

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._learner.restore(arrays)
