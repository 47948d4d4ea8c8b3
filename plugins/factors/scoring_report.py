"""These definitions are in `scoring`."""

from .scoring import METHOD, TextTable, detail_tables, member_tables, overview_tables, write_scoring_page  # noqa: F401
