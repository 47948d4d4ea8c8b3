"""How a p-value is written in a sentence."""


def p_value_text(p_value: float) -> str:
    """Return text such as "p = 0.042". A tiny value is given as a bound, since no test can show a p of zero."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
