"""The scores agent, which turns the user's own formula or file of scores into a portfolio."""

import math
from collections.abc import Sequence

import numpy as np

from paperdesk import AccountView, Agent, Decision, Finding, InputError, MarketView, Panel, Wait
from paperdesk.evaluation.score_findings import describe_look_ahead, describe_use
from paperdesk.formulas.neutral import neutral_scores
from paperdesk.market.industries import Industries
from paperdesk.market.scores import SCORE_FIELD, SCORE_TIME, ScoreFile
from paperdesk.market.sizes import SIZE_FIELDS, log_sizes
from paperdesk.market.times import DAY, label_text
from paperdesk.market.venues import Market
from paperdesk.portfolio import PortfolioBuilder
from paperdesk.portfolio.features import TRADABLE
from paperdesk.replay import Replay

from .formula import FormulaScores
from .params import ScoresParams

_SCORE, _DATED = "_score", "_dated"  # features
_CELLS_AT_ONCE = 2_000_000  # so that the arrays in between stay small


class Scores(Agent):
    """Holds the symbols that a formula or a file scores highest, through the portfolio builder."""

    Params = ScoresParams
    params: ScoresParams
    baselines = ("momentum",)

    def __init__(self, params: ScoresParams) -> None:
        super().__init__(params)
        self._builder = PortfolioBuilder(params)
        self._formula = FormulaScores(params.formula, params) if params.formula else None

    @property
    def history(self) -> int:
        return max(self._builder.history, self._formula.history if self._formula else 1)

    @property
    def series(self) -> tuple[str, ...]:
        return self._formula.series if self._formula else ()

    @property
    def optional_fields(self) -> tuple[str, ...]:
        names = [*self._builder.optional_fields, *(self._formula.optional_fields if self._formula else ())]
        return tuple(dict.fromkeys([*names, *(SIZE_FIELDS if "size" in self.params.neutral else ())]))

    @property
    def score_file(self) -> ScoreFile | None:
        return self.params.file and ScoreFile(self.params.file, self.params.column, self.params.valid_days)

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        self._builder.prepare(symbols)

    def check_data(self, panel: Panel) -> None:
        self._builder.check_data(panel)
        if self._formula:
            self._formula.require_data(panel, panel.offered)
        if "industry" in self.params.neutral and not Industries(panel).names:
            raise InputError(
                "neutral = industry needs industries, and the data has none. Add a column `industry` to the "
                "securities table, or leave it out."
            )
        if "size" in self.params.neutral and not (
            panel.fields.keys() & SIZE_FIELDS or np.any(panel.bars["volume"] > 0)
        ):
            raise InputError(
                "neutral = size needs market values or volume, and the data has neither. Add one of the columns "
                f"{', '.join(SIZE_FIELDS)}, or leave it out."
            )

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        dated = {} if self._formula else {_DATED: panel.series[SCORE_TIME]}
        return {**self._builder.features(panel), _SCORE: self._scores(panel), **dated}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        scores = market.feature(_SCORE)
        is_scored = np.isfinite(scores)
        is_due = self._builder.is_due(market, self.state)
        if not is_scored.any():
            cause = self._why_unscored(market)
            self._set_status(f"Idle: {cause}.", 0)
            return Wait(cause)
        source = "The formula scores" if self._formula else f"The scores of {_date_of_scores(market)} cover"
        self._set_status(f"{source} {is_scored.sum():,} symbols.", int(is_scored.sum()))
        if not is_due:
            return self._builder.wait

        ranking = scores
        if self.params.unscored == "sell":
            ranking = np.where(~is_scored & (account.quantities != 0) & market.feature(TRADABLE), -np.inf, scores)
        because = {"score": scores} | ({} if self._formula else {"scores of": _date_of_scores(market)})
        decision = self._builder.decide(market, account, self.state, ranking, because)
        if not (decision.requests or account.quantities.any()):
            self._set_status(f"Idle: {decision.note.rstrip('.')}.", int(is_scored.sum()))
        return decision

    def findings(self, replay: Replay) -> Sequence[Finding]:
        findings, span = list(self._builder.findings(self.state)), replay.panel
        if file := self.score_file:
            findings += [describe_use(file.read(span.market, span.interval), span), describe_look_ahead(span)]
        elif idle := int(np.sum(~np.isfinite(replay.features[_SCORE]).any(axis=1))):
            text = f"On {idle:,} of {len(span):,} bars nothing was traded, as {self._without_values()}."
            findings.append(Finding("Formula", text, {"idle_bars": idle}))
        if not replay.positions and not len(replay.fills) and "status" in self.state:
            findings.append(Finding("No trades", self.state["status"]["text"]))
        return findings

    def _scores(self, panel: Panel) -> np.ndarray:
        """Return bars × symbols of the members' scores after the warm-up, less what `neutral` names."""
        scores, neutral, industries = np.full(panel.bars.shape, np.nan), self.params.neutral, Industries(panel)
        try:
            formula = self._formula and self._formula.for_data(panel)
        except InputError:  # a live feed may lack a column for a while, which `decide` reports without halting
            return scores
        # A block is no shorter than the bars that it reads before it, so that few are computed twice.
        length = max(_CELLS_AT_ONCE // len(panel.symbols), formula.lookback if formula else 0, 1)
        for start in range(panel.warm_up, len(panel), length):
            rows = np.arange(start, min(start + length, len(panel)))
            if self._formula and formula:
                values = self._formula.values(formula, panel, rows)
            else:
                values = np.where(panel.bars["member"][rows], panel.fields[SCORE_FIELD][rows], np.nan)
            if neutral:
                codes = industries.on(rows) if "industry" in neutral else None
                values = neutral_scores(values, codes, log_sizes(panel, rows) if "size" in neutral else None)
            scores[rows] = values
        return scores

    def _why_unscored(self, market: MarketView) -> str:
        if self._formula:
            try:
                self._formula.require_data(market.latest())
            except InputError as error:
                return str(error).rstrip(".")
            return self._without_values()
        dated = market.feature(_DATED)
        if math.isnan(dated):
            return "its file has no scores up to this bar"
        if market.label - dated >= (self.params.valid_days + 1) * DAY:
            return (
                f"the newest scores, of {_date_of_scores(market)}, are over valid_days = {self.params.valid_days} old"
            )
        return f"the scores of {_date_of_scores(market)} cover no symbol of the universe"

    def _without_values(self) -> str:
        bars = self._formula.history if self._formula else 1
        needs = f": it needs {bars:,} bars of history without gaps" if bars > 1 else ""
        return f"the formula gives no symbol a value{needs}"

    def _set_status(self, text: str, scored: int) -> None:
        """Show a text in `status`, before any trouble that the builder has put there."""
        status = self.state.get("status", {})
        text = f"{text[:1_000]} {status.get('portfolio', '')}".rstrip()
        self.state["status"] = status | {"text": text, "scored": scored}


def _date_of_scores(market: MarketView) -> str:
    time = int(market.feature(_DATED))
    return label_text(time, 1 if time % DAY else DAY)
