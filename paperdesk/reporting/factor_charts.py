"""These definitions are in `charts`."""

from .charts import factor_chart, forward_chart  # noqa: F401
