"""What `agents` does."""

import pandas as pd

from paperdesk.agent import Agent
from paperdesk.agent_listing import describe_agent, list_agents

from .tables import table_of

_PARAMETER_COLUMNS = ("name", "default", "required", "allowed", "meaning", "needs_training")


def agents(agent: str | type[Agent] | None = None) -> pd.DataFrame:
    """Return the installed agents by name, or one agent's parameters with their defaults and meanings."""
    if agent is None:
        return table_of(list_agents()).set_index("name")
    described = describe_agent(agent)
    # As objects, since a column of numbers would turn a default of 20 into 20.0, and None into NaN.
    table = pd.DataFrame(described["parameters"], columns=pd.Index(_PARAMETER_COLUMNS), dtype=object).set_index("name")
    table.attrs = {key: described[key] for key in ("summary", "learns", "presets")}
    return table.astype({"required": bool, "needs_training": bool})
