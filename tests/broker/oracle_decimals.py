"""These are the oracle's ways of reading and rounding numbers."""

from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal

ZERO, ONE, CENT = Decimal(0), Decimal(1), Decimal("0.01")


def exact(number):
    """A float means its shortest decimal."""
    return None if number is None else Decimal(str(number))


def tidy(quantity):
    """Quantities have eight decimals."""
    return round(quantity, 8)


def to_unit(amount, unit, rounding=ROUND_HALF_UP):
    # Dividing by a split ratio can leave a tie short in its 28th digit.
    return round(amount, 15).quantize(unit, rounding)


def to_step(quantity, step, rounding=ROUND_DOWN):
    return (tidy(quantity) / step).to_integral_value(rounding) * step
