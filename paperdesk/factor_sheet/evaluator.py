"""Scores factors against the later returns of a span's tradable stocks, one block of bars at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from ..broker.terms import Terms
from ..errors import InputError, suggest
from ..formulas.engine import Engine
from ..formulas.features import features_of
from ..formulas.language import Formula
from ..formulas.parser import parse
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from ..memory import release_memory
from .block import Block, Measurements
from .metrics import FactorMetrics, Headline, SharedMeasurements
from .next_open import NextOpenReturns
from .overlap import ComparedBars, Overlap
from .span import ScoringSpan
from .top_decile import DecileTrader
from .values_file import ValuesFile

# Value and profitability need accounts, which bars do not have.
STYLES = {
    "size": "cap",
    "momentum": "Ref(close, 20) / Ref(close, 240)",
    "reversal": "Ref(close, 20) / close",
    "volatility": "Std(close / Ref(close, 1), 20)",
    "liquidity": "Mean(close * volume, 20)",
    "activity": "Mean(volume, 20) / Mean(volume, 240)",
    "price": "close",
}
NEUTRAL = ("industry", "size")

# These are below the engine's own limits, so that a sheet of the whole market fits in about 3 GB.
_BATCH_FORMULAS, _STAGED_CELLS = 4, 16_000_000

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


class _BlockResult(NamedTuple):
    factors: list[Measurements]
    styles: list[Measurements]
    equal_weights: np.ndarray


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
        lookback = max((formula.lookback for formula in formulas), default=0)
        engine = Engine(self.panel, block.rows, block.traded, lookback, _STAGED_CELLS)
        batch = np.empty((_BATCH_FORMULAS, *engine.shape))
        for first in range(0, len(formulas), len(batch)):
            yield from engine.values(formulas[first : first + len(batch)], lenient, batch)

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
        steps, done = len(factors) * (len(blocks) + 1), count()  # each factor's last step trades its top decile

        def step() -> None:
            progress(next(done), steps, "")

        results = []
        for bars in blocks:
            results.append(self._measure(Block(self.span, bars, self._next_open), factors, compute, overlap, out, step))
            release_memory()
        styles = zip(self._style_formulas, _joined([result.styles for result in results]), strict=True)
        shared = SharedMeasurements(
            [Headline(self.span, name, measured) for name, measured in styles],
            np.concatenate([result.equal_weights for result in results]),
            self.trader and self.trader.equal_weights,
        )
        joined, metrics = _joined([result.factors for result in results]), []
        for factor, measured in zip(factors, joined, strict=False):
            step()
            held = (np.unpackbits(bits, count=len(self.panel.symbols)).view(bool) for bits in measured.pop("held"))
            net = self.trader and self.trader.trade(held)
            metrics.append(FactorMetrics(self.span, factor.name, measured, shared, net))
        return Scores(metrics, [Headline(self.span, "", each) for each in joined[len(factors) :]], overlap)

    def _measure(
        self,
        block: Block,
        factors: Sequence[Factor],
        compute: Compute,
        overlap: Overlap,
        out: ValuesFile | None,
        step: Callable[[], None],
    ) -> _BlockResult:
        """Measure the styles and the factors on one block, and add the factors to `overlap` and `out`."""
        result, styles = _BlockResult([], [], block.equal_weights), []
        for values in self.values(block, list(self._style_formulas.values()), lenient=True):
            style = block.ranked(values)
            result.styles.append(block.measure_ics(style))
            styles.append(style.on(block.sample))
        compared = ComparedBars(block, len(factors))
        for number, values in enumerate(compute(block)):
            ranked = block.ranked(values, self.neutral)
            if number >= len(factors):
                result.factors.append(block.measure_ics(ranked))
                continue
            step()
            result.factors.append(block.measure_all(ranked, styles))
            compared.keep(number, ranked.ranks)
            if out:
                out.add(factors[number].column, block.widened(ranked.values) if self.neutral else values, block)
        compared.add_to(overlap)
        if out:
            out.end_block(block)
        return result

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


def checked_neutral(names: Collection[str] | None) -> tuple[str, ...]:
    """Return the names of what to neutralise in their usual spelling and order. A text may list them with commas."""
    typed = names.replace(",", " ").split() if isinstance(names, str) else names or ()
    for name in typed:
        if name.lower() not in NEUTRAL:
            raise InputError(f"--neutral {name[:40]!r} is neither industry nor size. {suggest(name, NEUTRAL)}")
    return tuple(name for name in NEUTRAL if name in map(str.lower, typed))


def _joined(by_block: list[list[Measurements]]) -> list[Measurements]:
    """Return each factor's measurements over all blocks."""
    by_factor = zip(*by_block, strict=True)
    return [{key: np.concatenate([part.pop(key) for part in parts]) for key in [*parts[0]]} for parts in by_factor]
