"""Turns a fitted model of another library into a Predictor, and proves that the two predict alike."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np

from ...errors import InputError
from .from_boosters import lightgbm_steps, xgboost_steps
from .from_stable_baselines import stable_baselines_steps
from .predictor import Predictor
from .steps import Step, Trees, UnsupportedModel

_LIBRARIES = ("lightgbm", "xgboost", "stable_baselines3", "sklearn")  # the first two also extend scikit-learn's classes
_PROBES = 256
_TOLERANCE = 1e-3  # of the largest prediction, since the libraries may compute in float32
STORABLE = (
    "Give arrays, a torch module, LightGBM or XGBoost trees, a stable-baselines3 MlpPolicy, or scikit-learn's linear "
    "models, trees, forests, boosting or MLPs, perhaps in a pipeline after scalers, SimpleImputer or PCA."
)


def library_of(model: object) -> str | None:
    """Return the name of the library that a model's class or one of its bases comes from, if it can be converted."""
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    return next((name for name in _LIBRARIES if name in packages), None)


def to_predictor(model: Any, examples: np.ndarray | None = None) -> Predictor:
    """Return a fitted model as a Predictor. Raise InputError unless it predicts as the model does.

    That is tested on some of the `examples`, or else on made-up ones.
    """
    refusal = f"A {type(model).__name__} cannot be stored"
    try:
        predictor = Predictor(*_inputs_and_steps(model))
    except UnsupportedModel as part:
        cause = "" if str(part) == type(model).__name__ else f" with {part}"
        raise InputError(f"{refusal}{cause}, since nothing is pickled. {STORABLE}") from None
    except (AttributeError, KeyError, ValueError) as error:
        raise InputError(f"{refusal} ({str(error)[:200]}). Check that it has been fitted. {STORABLE}") from None
    probes = _made_up(predictor) if examples is None else examples[:: len(examples) // _PROBES + 1]
    probes = np.asarray(probes, np.float32).astype(float)
    ours, theirs = predictor.predict(probes), _own_predictions(model, probes)
    if ours.size != theirs.size or not np.allclose(ours.ravel(), theirs.ravel(), 0, _TOLERANCE * np.abs(theirs).max()):
        raise InputError(
            f"{refusal} with these settings: its arrays alone would predict other values. Use a usual objective or "
            "loss, and a class that does not override `predict`."
        )
    return predictor


def _inputs_and_steps(model: Any) -> tuple[int, list[Step]]:
    model = getattr(model, "best_estimator_", model)  # of a grid search
    library = library_of(model)
    if library == "lightgbm":
        return lightgbm_steps(model)
    if library == "xgboost":
        return xgboost_steps(model)
    if library == "stable_baselines3":
        return stable_baselines_steps(model)
    if library is None:
        raise UnsupportedModel(type(model).__name__)
    if hasattr(model, "named_steps"):
        parts = [_inputs_and_steps(part) for _, part in model.steps if part not in (None, "passthrough")]
        return parts[0][0], [step for _, steps in parts for step in steps]
    from .from_sklearn import sklearn_steps

    return sklearn_steps(model)


def _made_up(predictor: Predictor) -> np.ndarray:
    """Return examples that lie around the thresholds of the first trees, if there are any, to reach many leaves."""
    generator = np.random.default_rng(0)
    probes = generator.normal(size=(_PROBES, predictor.inputs))
    trees = next((step for step in predictor.steps if isinstance(step, Trees)), None)
    for column in range(predictor.inputs):
        if trees:
            thresholds = trees.threshold[(trees.feature == column) & (trees.left >= 0) & (abs(trees.threshold) < 1e30)]
            probes[:, column] = generator.choice(np.append(thresholds, 1), _PROBES) * (1 + probes[:, column] / 10)
    return probes


def _own_predictions(model: Any, probes: np.ndarray) -> np.ndarray:
    library = library_of(model)
    with warnings.catch_warnings(action="ignore"):  # such as that the columns have no names
        if library == "stable_baselines3":
            return model.predict(probes.reshape(-1, *model.observation_space.shape), deterministic=True)[0]
        if hasattr(model, "predict_proba"):
            return model.predict_proba(probes) @ np.asarray(model.classes_, float)
        if type(model).__name__ != "Booster":
            return np.asarray(model.predict(probes) if hasattr(model, "predict") else model.transform(probes))
        if library == "lightgbm":
            values, is_multiclass = model.predict(probes), model.num_model_per_iteration() > 1
        else:
            values = model.predict(import_module("xgboost").DMatrix(probes, feature_names=model.feature_names))
            is_multiclass = "multi:softprob" in model.save_config()
        return values @ np.arange(values.shape[1]) if is_multiclass else values
