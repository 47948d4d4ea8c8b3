"""These definitions are in `model`."""

from .model import WEIGHTS_MISMATCH, AgentFacts, Facts, Rate, Scale, read_facts, require_features, require_tensors  # noqa: F401
