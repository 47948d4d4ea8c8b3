"""Scores factors against the later returns of a span's tradable stocks, one block of bars at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from ..broker.terms import Terms
from ..errors import InputError, suggest
from ..formulas.engine import Engine, features_of
from ..formulas.language import Formula
from ..formulas.parser import parse
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from ..memory import release_memory
from .block import Block, Measurements
from .metrics import FactorMetrics, Headline, SharedMeasurements
from .next_open import NextOpenReturns
from .overlap import Overlap
from .span import ScoringSpan
from .top_decile import DecileTrader
from .values_file import ValuesFile

# Value and profitability need accounts, which bars do not have.
STYLES = {
    "momentum": "Ref(close, 20) / Ref(close, 240)",
    "reversal": "Ref(close, 20) / close",
    "volatility": "Std(close / Ref(close, 1), 20)",
    "liquidity": "Mean(close * volume, 20)",
    "activity": "Mean(volume, 20) / Mean(volume, 240)",
    "price": "close",
}
NEUTRAL = ("industry", "size")

_OVERLAP_CELLS = 40_000_000  # factors × bars × stocks that are kept from one block

# Takes a block, and yields each factor's values as its rows × all symbols. They may share their memory.
Compute = Callable[[Block], Iterable[np.ndarray]]


class Factor(NamedTuple):
    """The name of a factor that is to be scored, and of its column in a file of values."""

    name: str
    column: str


class Scores(NamedTuple):
    """The results of scoring some factors together."""

    factors: list[FactorMetrics]
    extras: list[Headline]  # of the values that came after those of the factors
    overlap: Overlap


class FactorEvaluator:
    """Scores factors over one span of a panel, by how well they predict the next `horizon` bars' returns.

    `neutral` names what is first taken out of each factor, and `terms` are those on which its top decile trades.
    """

    def __init__(
        self,
        panel: Panel,
        rows: range,
        horizon: int = 20,
        *,
        neutral: Collection[str] = (),
        rebalance: int | None = None,
        terms: Terms | None = None,
    ) -> None:
        self.span = ScoringSpan(panel, rows, horizon, rebalance)
        self.panel, self.rows, self.neutral = panel, self.span.rows, checked_neutral(neutral)
        self._require_exposures()
        self.trader = self._next_open = self.why_not_traded = None
        try:
            self.trader = DecileTrader(self.span, terms or Terms())
        except InputError as error:  # no one account holds coins that are quoted in different currencies
            self.why_not_traded = str(error)
        else:
            self._next_open = NextOpenReturns(panel, self.trader.terms)

    def values(self, block: Block, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """Yield each formula's values on a block. The memory is reused, so use one before taking the next."""
        if formulas:
            lookback = max(formula.lookback for formula in formulas)
            for batch in Engine(self.panel, block.rows, block.traded, lookback).batches(formulas, lenient):
                yield from batch

    def evaluate(self, name: str, values: np.ndarray) -> FactorMetrics:
        """Return the metrics of one factor, given its values as the span's bars × symbols."""
        return self.score([Factor(name, name)], lambda block: [values[block.rows - self.rows[0]]]).factors[0]

    @property
    def styles(self) -> list[Headline]:
        """The ICs of each style factor, such as momentum, that the data has the features for."""
        return self.evaluate("", np.full(self.span.tradable.shape, np.nan)).shared.styles

    def score(
        self,
        factors: Sequence[Factor],
        compute: Compute,
        out: ValuesFile | None = None,
        progress: Callable[[int, int, str], None] = lambda *_: None,
    ) -> Scores:
        """Measure the factors whose values `compute` yields. Of any further values, measure only the ICs."""
        blocks, overlap = list(self.span.blocks()), Overlap(len(factors))
        measured: list[list[Measurements]] = []  # by block, and then by factor
        of_styles: list[list[Measurements]] = []
        equal_weights = []
        steps = len(factors) * (len(blocks) + 1)  # the last step of each factor trades its top decile
        for bars in blocks:
            block, done = Block(self.span, bars, self._next_open), len(measured) * len(factors)
            of_styles.append([])
            styles = []
            for values in self.values(block, list(self._style_formulas.values()), lenient=True):
                style = block.ranked(values)
                of_styles[-1].append(block.measure_ics(style))
                styles.append(style.on(block.sample))
            measured.append([])
            compared = _ComparedBars(block, len(factors))
            for number, values in enumerate(compute(block)):
                ranked = block.ranked(values, self.neutral)
                if number >= len(factors):
                    measured[-1].append(block.measure_ics(ranked))
                    continue
                progress(done + number, steps, "")
                measured[-1].append(block.measure_all(ranked, styles))
                compared.keep(number, ranked.ranks)
                if out:
                    out.add(factors[number].column, block.widened(ranked.values) if self.neutral else values, block)
            compared.add_to(overlap)
            equal_weights.append(block.equal_weights)
            if out:
                out.end_block(block)
            del block, compared, styles
            release_memory()

        named_styles = zip(self._style_formulas, _joined(of_styles), strict=True)
        style_ics = [Headline(self.span, name, measurements) for name, measurements in named_styles]
        net_equal_weights = self.trader and self.trader.equal_weights
        shared = SharedMeasurements(style_ics, np.concatenate(equal_weights), net_equal_weights)
        joined, metrics = _joined(measured), []
        for number, (factor, measurements) in enumerate(zip(factors, joined, strict=False)):
            progress(steps - len(factors) + number, steps, "")
            held = (np.unpackbits(bits, count=len(self.panel.symbols)).view(bool) for bits in measurements.pop("held"))
            net = self.trader and self.trader.trade(held)
            metrics.append(FactorMetrics(self.span, factor.name, measurements, shared, net))
        return Scores(metrics, [Headline(self.span, "", each) for each in joined[len(factors) :]], overlap)

    @cached_property
    def features(self) -> tuple[str, ...]:
        return features_of(self.panel)

    @cached_property
    def has_market_values(self) -> bool:
        return any((self.panel.fields[name] > 0).any() for name in SIZE_FIELDS if name in self.panel.fields)

    @cached_property
    def _style_formulas(self) -> dict[str, Formula]:
        features = set(self.features)
        return {name: formula for name, text in STYLES.items() if (formula := parse(text)).features <= features}

    def _require_exposures(self) -> None:
        if "industry" in self.neutral and not self.span.industries:
            raise InputError(
                "--neutral industry: the data gives no industries. "
                "Add a `securities` table beside the bars, with the columns symbol and industry."
            )
        if "size" in self.neutral and not (self.has_market_values or "volume" in self.features):
            raise InputError(
                "--neutral size: the data has neither market values nor volume. "
                "Add the column market_cap, total_shares or float_shares to its bars or to a `fields` table."
            )


class _ComparedBars:
    """Keeps every factor's ranks on as many of a block's sampled bars as fit in memory, until all are known."""

    def __init__(self, block: Block, factors: int) -> None:
        stocks = block.tradable.shape[1]
        self._block = block
        self._step = max(ceil(factors * len(block.sample) * stocks / _OVERLAP_CELLS), 1)
        self._bars = block.sample[:: self._step]
        self._ranks = np.empty((len(self._bars), factors, stocks), np.float32)

    def keep(self, number: int, ranks: np.ndarray) -> None:
        self._ranks[:, number] = ranks[self._bars]

    def add_to(self, overlap: Overlap) -> None:
        return_ranks = self._block.sampled_return_ranks[:: self._step]
        for ranks, returns, tradable in zip(self._ranks, return_ranks, self._block.tradable[self._bars], strict=True):
            overlap.add_bar(ranks[:, tradable], returns[tradable], self._step)


def checked_neutral(names: Collection[str]) -> tuple[str, ...]:
    """Return the names of what to neutralise in their usual spelling and order. A text may list them with commas."""
    typed = names.replace(",", " ").split() if isinstance(names, str) else names
    for name in typed:
        if name.lower() not in NEUTRAL:
            raise InputError(f"--neutral {name[:40]!r} is neither industry nor size. {suggest(name, NEUTRAL)}")
    return tuple(name for name in NEUTRAL if name in map(str.lower, typed))


def _joined(by_block: list[list[Measurements]]) -> list[Measurements]:
    """Return each factor's measurements over all blocks."""
    by_factor = zip(*by_block, strict=True)
    return [{key: np.concatenate([part.pop(key) for part in parts]) for key in [*parts[0]]} for parts in by_factor]
