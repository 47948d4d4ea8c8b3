"""The operators of each dialect, and what they mean where the dialects disagree.

A formula may mix the names of all dialects. Its dialect matters only for a name with several readings.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, get_args

from . import rewriting
from .language import CROSS_SECTIONAL, OPERATORS, Formula
from .rewriting import FILTER, SEQUENCE, Unreadable, node, rolling

Dialect = Literal["paperdesk", "worldquant", "gtja", "qlib"]
DIALECTS: tuple[Dialect, ...] = get_args(Dialect)
OURS, WORLDQUANT, GTJA, QLIB = (frozenset({name}) for name in DIALECTS)
ANY = frozenset(DIALECTS)

# The kinds of argument: any value, one that is not only a number, a window, and a number.
VALUE, SERIES, WINDOW, NUMBER = "xsdn"


class Form(NamedTuple):
    """One way to call an operator, in these `dialects`. `build` takes one argument for each of the `kinds`."""

    kinds: str
    build: Callable[..., Formula]
    dialects: frozenset[str] = ANY
    meaning: str = ""  # for a message, where the dialects disagree


class Operator(NamedTuple):
    """An operator's name as it is usually spelled, the dialects that have that name, and its forms."""

    name: str
    dialects: frozenset[str]
    forms: tuple[Form, ...]


def _own(head: str) -> Form:
    """Return the form of one of `language.OPERATORS` that takes no parameter."""
    signature = OPERATORS[head]
    if signature.windowed:
        return Form(SERIES * signature.operands + WINDOW, lambda *given: Formula(head, given[:-1], given[-1]))
    if signature == CROSS_SECTIONAL:
        return Form(SERIES, lambda x: Formula(head, (x,)))
    return Form(VALUE * signature.operands, partial(node, head))


def _reading(head: str, meaning: str, dialects: frozenset[str] = OURS) -> Form:
    """Return `_own(head)` as one of several readings of a name, which it has in these dialects."""
    return _own(head)._replace(dialects=dialects, meaning=meaning)


def _regressions(on_operand: str, on_time: str) -> list[Form]:
    return [Form(kinds, partial(rewriting.regression, on_operand, on_time)) for kinds in ("ssd", "ss")]


def _extremes(over_window: str, of_two: str) -> list[Form]:
    """Return the forms of Max or Min, which `choose_form` chooses between."""
    return [
        _reading(over_window, f"Ts_{over_window}(x, d), over d bars", ANY),
        _reading(of_two, f"{of_two}(x, y), of two values", ANY),
    ]


_MEDIAN = Form("sd", lambda x, d: rewriting.quantile(x, d, 0.5))
_FORMS: dict[str, list[Form]] = {
    **{head: [_own(head)] for head, signature in OPERATORS.items() if not signature.has_parameter},
    "Quantile": [Form("sdn", rewriting.quantile)],
    "DecayExp": [Form("sdn", rewriting.exponential_decay)],
    "SMA": [
        Form("sdn", rewriting.recursive_average),
        _reading("Mean", "Mean(x, d), the simple average", WORLDQUANT),
        Form("sd", lambda x, d: rewriting.recursive_average(x, d, 1.0), frozenset(), "SMA(x, d, 1), the recursive one"),
    ],
    "Rank": [_own("Rank"), _own("TsRank")],
    "Max": _extremes("Max", "Greater"),
    "Min": _extremes("Min", "Less"),
    "Scale": [_own("Scale"), Form("sn", lambda x, total: node("Mul", Formula("Scale", (x,)), total))],
    "IndNeutralize": [_own("IndNeutralize"), Form("sx", rewriting.industry_neutral)],
    "Med": [_reading("Med", "the lower median"), _MEDIAN._replace(dialects=QLIB, meaning="Quantile(x, d, 0.5)")],
    "WMA": [
        _reading("WMA", "weights 0 to d - 1"),
        Form("sd", lambda x, d: rewriting.exponential_decay(x, d, 0.9), GTJA, "DecayExp(x, d, 0.9)"),
        Form("sd", lambda x, d: node("Div", rolling("DecayLinear", x, d), d), QLIB, "DecayLinear(x, d) / d"),
    ],
    "EMA": [_reading("EMA", "an average of only d bars"), Form("sd", rewriting.qlib_ema, QLIB, "SMA(x, d + 1, 2)")],
    "Corr": [
        _reading("Corr", "0 on a flat window", ANY - QLIB),
        Form("ssd", lambda x, y, d: rewriting.unless_flat("Corr", d, x, y), QLIB, "missing on a flat window"),
    ],
    "Rsquare": [
        _reading("Rsquare", "as it is", ANY - QLIB),
        Form("sd", lambda x, d: rewriting.unless_flat("Rsquare", d, x), QLIB, "missing on a nearly flat window"),
    ],
    "Count": [
        Form("sd", rewriting.count, GTJA, "Sum(x != 0, d), the bars where x is true"),
        _reading("Known", "Known(x, d), the bars where x is not missing", QLIB),
    ],
    "Gt": [Form("xx", lambda x, y: node("Lt", y, x))],
    "Ge": [Form("xx", lambda x, y: node("Le", y, x))],
    "Not": [Form("x", lambda x: node("Eq", x, 0))],
    "Sqrt": [Form("x", lambda x: node("Power", x, 0.5))],
    "Median": [_MEDIAN],
    "ts_max": [_own("Max")],
    "ts_min": [_own("Min")],
    "ts_zscore": [Form("sd", rewriting.rolling_z_score)],
    "HIGHDAY": [Form("sd", partial(rewriting.bars_since, "ArgMax"))],
    "LOWDAY": [Form("sd", partial(rewriting.bars_since, "ArgMin"))],
    "SUMIF": [Form("xds", rewriting.sum_if)],
    "REGBETA": _regressions("Beta", "Slope"),
    "REGRESI": _regressions("Residual", "Resi"),
    "SEQUENCE": [Form("d", lambda d: Formula(SEQUENCE, (), d))],
    "FILTER": [Form("ss", lambda x, condition: Formula(FILTER, (x, condition)))],
    "ChangeInstrument": [Form("ss", rewriting.on_series)],
    "Mask": [Form("ss", lambda x, series: rewriting.on_series(series, x))],
}
# Each name that is not in `language.OPERATORS`, by its dialects, with the entry of `_FORMS` that it stands for.
_BORROWED: dict[frozenset[str], dict[str, str]] = {
    WORLDQUANT | GTJA: {"delay": "Ref"},
    WORLDQUANT: {
        "correlation": "Corr",
        "covariance": "Cov",
        "stddev": "Std",
        "decay_linear": "DecayLinear",
        "ts_max": "ts_max",
        "ts_min": "ts_min",
        "ts_rank": "TsRank",
        "ts_argmax": "ArgMax",
        "ts_argmin": "ArgMin",
        # WorldQuant's later spellings
        "ts_delay": "Ref",
        "ts_delta": "Delta",
        "ts_mean": "Mean",
        "ts_median": "Median",
        "ts_sum": "Sum",
        "ts_product": "Product",
        "ts_std": "Std",
        "ts_stddev": "Std",
        "ts_std_dev": "Std",
        "ts_zscore": "ts_zscore",
        "ts_corr": "Corr",
        "ts_covariance": "Cov",
        "ts_decay_linear": "DecayLinear",
        "ts_arg_max": "HIGHDAY",
        "ts_arg_min": "LOWDAY",
        "signed_power": "SignedPower",
        "if_else": "If",
        "group_neutralize": "IndNeutralize",
    },
    GTJA: {
        "MA": "Mean",
        "TSMAX": "ts_max",
        "TSMIN": "ts_min",
        "PROD": "Product",
        "SUMAC": "Sum",
        "COVIANCE": "Cov",
        **{name: name for name in ("HIGHDAY", "LOWDAY", "SUMIF", "REGBETA", "REGRESI", "SEQUENCE", "FILTER")},
    },
    QLIB: {"IdxMax": "ArgMax", "IdxMin": "ArgMin", "ChangeInstrument": "ChangeInstrument", "Mask": "Mask"},
    ANY: {"Pow": "Power", "Ln": "Log", **{name: name for name in ("Count", "Gt", "Ge", "Not", "Sqrt", "Median")}},
}
# By the name in lower case. One of our own names tells nothing of a formula's dialect.
SPELLINGS = {
    name.lower(): Operator(name, dialects, tuple(_FORMS[entry]))
    for dialects, names in [(ANY, {head: head for head in OPERATORS}), *_BORROWED.items()]
    for name, entry in names.items()
}


def choose_form(operator: Operator, arguments: list[Formula], dialects: frozenset[str]) -> Form | None:
    """Return the operator's form for these arguments in a formula of one of these dialects, or None if none fits.

    Raise Unreadable if more than one reading is left.
    """
    forms = [form for form in operator.forms if len(form.kinds) == len(arguments)]
    if len(forms) < 2:
        return forms[0] if forms else None
    fitting = _fitting(operator.name, forms, arguments, dialects)
    if len(fitting) == 1:
        return fitting[0]
    readings = ", or ".join(form.meaning + _in_dialects(form.dialects) for form in forms)
    if isinstance(last := arguments[-1].head, float) and last < 0:
        readings += f". A window of {last:g} would look into the future"
    raise Unreadable(f"{operator.name} could mean {readings}. Write the one that you mean, or give --dialect.")


def _fitting(name: str, forms: list[Form], arguments: list[Formula], dialects: frozenset[str]) -> list[Form]:
    """Return the forms, all with as many arguments, that a call can mean in a formula of one of these dialects."""
    if name in ("Max", "Min"):
        return _fitting_extremes(forms, arguments, dialects)
    if name == "SMA":  # with two arguments it is in no published list, so the dialect must be certain
        return [form for form in forms if dialects and form.dialects == dialects]
    if name == "Count" and dialects != QLIB:
        return forms[:1] if rewriting.is_condition(arguments[0]) or dialects == GTJA else forms
    # Corr and Rsquare differ only in Qlib, so they stay readable in a formula that mixes the other dialects' names.
    if dialects != QLIB and forms[0].dialects == ANY - QLIB:
        return forms[:1]
    return [form for form in forms if form.dialects & (OURS if dialects >= OURS else dialects)]


def _fitting_extremes(forms: list[Form], arguments: list[Formula], dialects: frozenset[str]) -> list[Form]:
    """Return which of the rolling and the elementwise form of Max or Min these arguments can mean."""
    over_window, of_two = forms[:1], forms[1:]
    first, last = (argument.head for argument in arguments)
    if isinstance(last, str) or not isinstance(first, str):
        return of_two
    if dialects == QLIB or (last >= 2 and (not last % 1 or floors_windows(dialects))):
        return over_window
    if last == 1 and dialects >= OURS:
        return over_window
    return of_two if 0 <= last < 1 or dialects == GTJA else forms


def _in_dialects(dialects: frozenset[str]) -> str:
    return f" ({min(dialects)})" if len(dialects) == 1 else ""


def floors_windows(dialects: frozenset[str]) -> bool:
    """Return whether a formula of one of these dialects has its windows rounded down, as WorldQuant's have."""
    return dialects >= WORLDQUANT and not dialects >= OURS
