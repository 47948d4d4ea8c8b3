"""The precision at which the sources agree, so that one source does not seem to revise the bars of another."""

import pandas as pd


def coarsened(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows at the coarsest source's precision: whole lots, and hundreds of yuan."""
    return rows.assign(**{name: (rows[name] + 50) // 100 * 100 for name in ("volume", "amount")})
