"""The veto of rolling retraining, which keeps the champion only if the challenger is broken or clearly worse.

The challenger has learned from the dates on which it is replayed. That flatters it, so its result there can count
against it, but is never evidence in its favour.
"""

from datetime import date

from ..metrics.p_values import p_value_text
from .promotion import DEGENERATE, PASSED, REJECTED, PairedComparison, PromotionDecision, ReturnSeries, p_value_of_lead

VETO_LEVEL = 0.05  # the highest p-value of the champion's lead at which a challenger is clearly worse
_RUINOUS_RETURN = -0.5


def rolling_decision(challenger: ReturnSeries, champion: ReturnSeries | None, trained_until: date) -> PromotionDecision:
    """Return a pass unless the challenger is idle, ruinous or clearly worse. `champion` is None if that one failed."""
    comparison = PairedComparison(challenger, champion or challenger)
    figures = comparison.figures() | {"in_sample": True}
    if champion is None:
        figures["champion"] = None
    new, old = comparison.scores
    span = f"{figures['first']} to {figures['last']}"
    if not new.fills:
        return PromotionDecision(DEGENERATE, f"Vetoed: it never trades from {span}.", figures)
    is_behind = new.total_return < old.total_return
    loss = f"Vetoed: even from {span}, which it was trained on, it made {new.total_return:+.2%} after costs"
    if new.total_return <= _RUINOUS_RETURN and (is_behind or champion is None or new.total_return <= -1):
        return PromotionDecision(REJECTED, f"{loss}, which is ruinous.", figures)
    p_value = p_value_of_lead(comparison.champion, comparison.challenger) if is_behind else 1.0
    if p_value <= VETO_LEVEL:
        rarity = f"a lead that luck seldom gives ({p_value_text(p_value)})"
        reason = f"{loss}, and the champion {old.total_return:+.2%}, {rarity}."
        return PromotionDecision(REJECTED, reason, figures | {"p_value": p_value})
    reason = f"It has learned from newer bars, up to {trained_until}, and is neither broken nor clearly worse."
    return PromotionDecision(PASSED, reason, figures)
