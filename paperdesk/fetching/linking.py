"""Joining adjustment factors of different scales where the stored and the new bars share none."""

import pandas as pd


def linked(new: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
    """Return the new bars with their factors scaled so that the step at the join is the reference price's.

    A feed that has reference prices may count its factor from the first bar of each answer.
    Factors without any reference price are taken to be on the vendor's one scale.
    """
    stored, fetched = old["adj_factor"].dropna(), new["adj_factor"].dropna()
    if stored.empty or fetched.empty or len(stored.index.intersection(fetched.index)):
        return new
    closes, references = (old.loc[:, name].combine_first(new.loc[:, name]) for name in ("close", "pre_close"))
    if references.dropna().empty:
        return new
    implied = (closes.shift() / references).fillna(1)
    goes_back = fetched.index[-1] < stored.index[0]
    known, joining = (stored.index[0], fetched.index[-1]) if goes_back else (stored.index[-1], fetched.index[0])
    step = implied.loc[(implied.index > min(known, joining)) & (implied.index <= max(known, joining))].prod()
    target = stored[known] * step if joining > known else stored[known] / step
    return new.assign(adj_factor=new["adj_factor"] / fetched[joining] * target)
