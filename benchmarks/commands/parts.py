"""The commands that are timed, in parts that can each run alone."""

from typing import NamedTuple

from .inputs import LAST, Size

# The same short training at both sizes, so that what grows is the work on the data.
TRAININGS = {
    "pair": "train pairs {two} --to {tested} --set rounds=2 --out models/pair",
    # The walks are independent, so a book that asked for correlated returns would stay empty.
    "book": "train pairs {daily} --to {tested} --set rounds=2 --set min_return_correlation=-1 --out models/book",
    "istg": "train istg {daily} --to {tested} --set rounds=2 --out models/istg",
    "istg-2": "train istg {daily} --to {tested} --set rounds=1 --seed 9 --seeds 1 --out models/istg-2",
    "factors": "train factors {daily} --to {tested} --set steps=1000 --set passes=0.2 --out models/factors",
    "sarl": "train sarl {tenth} --to {tested} --set steps=100 --set classifier_steps=20 --out models/sarl",
    "minute": "train minute {minutes} --to {minutes_tested} --set rounds=2 --out models/minute",
}
RULES = ("hold", "ev_hold", "random", "sma-cross", "crp", "olmar", "wmamr", "ggr")
FORMULA = "Corr(close,Log(volume),20)"
BRIEFLY = "--folds 2 --seeds 2"


class Part(NamedTuple):
    """Commands that run in order. `placeholders` gives the words in braces."""

    commands: tuple[str, ...]
    small_only: tuple[str, ...] = ()  # these follow, and either read no data or would take minutes on the large
    large_only: tuple[str, ...] = ()  # these follow, and would measure only start-up on the small
    models: tuple[str, ...] = ()  # the keys of `TRAININGS` that are trained first, unless an earlier part did


PARTS = {
    "setup": Part(
        (),
        small_only=("--help", "agents", "agents istg", "new agent mine", "init --config live.toml --state-dir live"),
    ),
    "data": Part(
        (
            "data show daily --market us",
            "data show downloads --market us",
            "data import downloads --market us --out imported",
            "data fetch simulated --market us --symbols {tenth_symbols} --from {first} --to {last} --out fetched",
        )
    ),
    "rules": Part(
        (
            "replay momentum {daily}",
            "replay sma-cross {daily} --each",
            "replay scripted {daily} --from {tested} --set file=script.csv",
            "evaluate momentum {daily}",
            "tune momentum {daily}",
            "check momentum {daily}",
        ),
        small_only=("trials list", "trials forget --agent momentum"),
        large_only=(*(f"replay {agent} {{daily}}" for agent in RULES), "replay momentum {daily} --out result"),
    ),
    "scores": Part(
        (
            f"replay scores {{daily}} --from {{tested}} --set formula={FORMULA}",
            "replay scores {daily} --from {tested} --set file=scores.parquet",
            f"factor {FORMULA} {{daily}}",
            "factor --file formulas.txt {daily} --report sheet.html",
        ),
        small_only=(f"check scores --set formula={FORMULA}",),
    ),
    "pairs": Part(
        (
            TRAININGS["pair"],
            "replay pairs {two} --from {tested} --model models/pair",
            TRAININGS["book"],
            "replay pairs {daily} --from {tested} --model models/book",
        ),
        small_only=(f"study pairs {{two}} {BRIEFLY} --set rounds=2 --out study",),
    ),
    "istg": Part(
        (
            TRAININGS["istg"],
            "replay istg {daily} --from {tested} --model models/istg",
            "replay istg {daily} --from {tested} --model models/istg --each",
            f"evaluate istg {{daily}} --test-from {{tested}} {BRIEFLY} --set rounds=2",
        ),
        small_only=(f"tune istg {{daily}} {BRIEFLY} --trials 2 --set rounds=2", "check istg"),
    ),
    "factors": Part(
        (
            TRAININGS["factors"],
            "replay factors {daily} --from {tested} --model models/factors",
            "factor --model models/factors {daily} --from {tested}",
        )
    ),
    "sarl": Part((TRAININGS["sarl"], "replay sarl {tenth} --from {tested} --model models/sarl")),
    "minute": Part((TRAININGS["minute"], "replay minute {minutes} --from {minutes_tested} --model models/minute")),
    "desk": Part(
        (
            "run --from 2023-12-01 --to {last}",
            *("status", "today", "positions", "trades", "orders", "fills", "log", "why istg", "models list"),
            *("verdict", "compare momentum istg", "report", "verify", "doctor"),
            *("backup desk.tar.gz", "restore desk.tar.gz"),
        ),
        small_only=(
            "compare models/istg models/istg-2 {daily}",
            "models add istg models/istg-2",
            "models promote istg models/istg-2 --force",
            *("models rollback istg", "models retrain istg"),
            *("pause momentum", "flatten momentum", "resume momentum"),
            *("accounts reset momentum", "accounts archive factors"),
        ),
        models=("istg", "istg-2", "factors"),
    ),
    "api": Part((), models=("istg", "istg-2")),  # its calls are in `api_calls`
    "demo": Part((), small_only=("demo --seconds 0",)),
}


def placeholders(size: Size) -> dict[str, str]:
    """Return the text for each word in braces."""
    daily = "--data daily --market us"
    tenth = ",".join(f"S{n:03}" for n in range(size.daily.symbols // 10))
    return {
        "daily": daily,
        "two": f"{daily} --symbols S000,S001",
        "tenth": f"{daily} --symbols {tenth}",
        "tenth_symbols": tenth,
        "minutes": "--data minutes --market us",
        "first": size.daily.first,
        "tested": size.daily.tested,
        "minutes_tested": size.minutes.tested,
        "last": LAST,
    }
