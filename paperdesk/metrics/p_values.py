"""Formats a p-value for the sentences of verdicts and reports."""


def p_value_text(p_value: float) -> str:
    """Return text such as "p = 0.042", or "p < 0.001" for a smaller value, which would otherwise read as zero."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
