"""What `trials list` and `trials forget` do."""

import pandas as pd

from paperdesk.arguments import Day, Names, as_market, as_names, as_selection
from paperdesk.evaluation.trial_files import TRIAL_COLUMNS, forget_chosen, list_trials

from .tables import table_of


def trials(
    agent: str | None = None, market: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
) -> pd.DataFrame:
    """Return the logged runs of `replay`, `evaluate` and `tune`, oldest first, which a verdict may count."""
    return table_of(list_trials(agent, market and as_market(market), as_selection(first, last, symbols)), TRIAL_COLUMNS)


def forget_trials(
    ids: Names = None, *, agent: str | None = None, market: str | None = None, everything: bool = False
) -> int:
    """Forget trials that were no part of a search, and return how many. To forget others flatters a verdict."""
    chosen = as_names(ids)
    if ids is not None and not chosen:  # an empty selection must not widen to all of an agent's trials
        return 0
    return forget_chosen(chosen, agent, market and as_market(market), everything)
