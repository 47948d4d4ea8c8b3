"""One seed's mining: in each round a search proposes formulas, the pool weighs them, and the search learns."""

from collections.abc import Sequence

import numpy as np

from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse

from .params import FactorsParams
from .pool import Pool
from .sample import EvalSample
from .searches import GeneticSearch, RandomSearch, packed, unpacked

_UNFINISHED = -1.0
_AT_ONCE = 32  # formulas, which bounds the memory of a round
_PLAIN_SEARCHES = {"random": RandomSearch, "genetic": GeneticSearch}


class Miner:
    """A round's randomness depends only on the seed and the steps so far, so a resumed run equals an unbroken one."""

    def __init__(self, sample: EvalSample, features: Sequence[str], params: FactorsParams, seed: int) -> None:
        self._sample, self._params, self._seed = sample, params, seed
        kind = _PLAIN_SEARCHES.get(params.search)
        if kind is None:
            from .policy_search import PolicySearch as kind  # torch is slow to import

        self._search = kind(Grammar(features, params.windows, params.guided), params, seed)
        self.pool = Pool(params, [], sample.evidence([]))
        self.steps = 0
        self.tried: dict[str, float] = {}  # each formula's own IC, or zero if the pool refused it

    def play_round(self) -> None:
        params, generator = self._params, np.random.default_rng([self._seed, self.steps])
        proposals = self._search.propose(generator)
        within_reach = (formula for formula in dict.fromkeys(proposals) if formula and formula.lookback <= params.reach)
        new, earned = [formula for formula in within_reach if str(formula) not in self.tried], {}
        for first in range(0, len(new), _AT_ONCE):
            earned |= self._weigh(new[first : first + _AT_ONCE])

        ics = np.array([self.tried.get(str(formula), 0.0) for formula in proposals])
        # A formula that comes again is not computed again. It adds nothing, and leaves the pool's IC as it is.
        unchanged = self.pool.ic if params.reward == "pool" else 0.0
        rewards = [
            earned.pop(formula, unchanged * bool(ic and formula not in self.pool.formulas)) if formula else _UNFINISHED
            for formula, ic in zip(proposals, ics, strict=True)
        ]
        self._search.learn(proposals, np.array(rewards), ics, generator)
        self.steps += sum(len(formula.tokens) + 1 if formula else MAX_TOKENS for formula in proposals)

    def _weigh(self, formulas: list[Formula]) -> dict[Formula, float]:
        evidence = self._sample.evidence(formulas)
        rewards = self.pool.offer(formulas, evidence)
        self.tried.update(zip(map(str, formulas), np.where(np.isnan(rewards), 0, evidence.ics).tolist(), strict=True))
        return dict(zip(formulas, np.nan_to_num(rewards).tolist(), strict=True))

    def snapshot(self) -> dict[str, np.ndarray]:
        progress = {"members": list(map(str, self.pool.formulas)), "steps": self.steps, "tried": self.tried}
        return {"progress": packed(progress), **self.pool.snapshot(), **self._search.snapshot()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        progress = unpacked(arrays["progress"])
        members, self.steps, self.tried = list(map(parse, progress["members"])), progress["steps"], progress["tried"]
        self.pool = Pool(self._params, members, self._sample.evidence(members))
        self.pool.restore(arrays)
        self._search.restore(arrays)
