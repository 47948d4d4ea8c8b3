"""The steps of scikit-learn's common estimators and transformers."""

from typing import Any

import numpy as np
from sklearn import decomposition, ensemble, impute, linear_model, neural_network, preprocessing, tree
from sklearn.base import is_classifier

from .steps import (
    Clip,
    Function,
    Impute,
    Linear,
    Scale,
    Step,
    Tree,
    Trees,
    UnsupportedModel,
    expected_class,
    from_scores,
    in_column,
    shifted_by,
)

_FORESTS = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
)
_WITH_LOG_LINK = (linear_model.PoissonRegressor, linear_model.GammaRegressor)


def sklearn_steps(model: Any) -> tuple[int, list[Step]]:
    """Return the number of inputs and the steps of one fitted estimator or transformer, which is no pipeline."""
    return model.n_features_in_, _transformer_steps(model) or _estimator_steps(model)


def _transformer_steps(model: Any) -> list[Step]:
    zeros, ones = np.zeros(model.n_features_in_), np.ones(model.n_features_in_)

    def scale(shift: np.ndarray | None, divisor: np.ndarray | None) -> Scale:
        return Scale(zeros if shift is None else zeros + shift, ones if divisor is None else zeros + divisor)

    fitted = vars(model)
    match model:
        case preprocessing.StandardScaler():
            return [scale(fitted["mean_"] if model.with_mean else None, fitted["scale_"])]
        case preprocessing.RobustScaler() | preprocessing.MaxAbsScaler():
            return [scale(fitted.get("center_"), fitted["scale_"])]
        case preprocessing.MinMaxScaler():
            low, high = model.feature_range if model.clip else (-np.inf, np.inf)
            return [scale(-model.min_ / model.scale_, 1 / model.scale_), Clip(zeros + low, zeros + high)]
        case impute.SimpleImputer() if not model.add_indicator and np.isfinite(fitted["statistics_"]).all():
            return [Impute(zeros + fitted["statistics_"])]
        case decomposition.PCA():
            weights = fitted["components_"].T / (np.sqrt(model.explained_variance_) if model.whiten else 1)
            return [scale(model.mean_, None), Linear.of(weights)]
    return []


def _estimator_steps(model: Any) -> list[Step]:
    classes = model.classes_ if is_classifier(model) else None
    if isinstance(model, (*_FORESTS, tree.DecisionTreeRegressor, tree.DecisionTreeClassifier)):
        members = getattr(model, "estimators_", [model])
        values = [member.tree_.value.reshape(member.tree_.node_count, -1) / len(members) for member in members]
        trees = Trees.of(list(map(_tree, members, values)))
        mean_class = [] if classes is None else [expected_class(classes, len(classes))]
        return [Function.named("float32"), trees, *mean_class]
    if isinstance(model, neural_network.MLPRegressor | neural_network.MLPClassifier):
        return _network_steps(model, classes)
    steps, columns = _score_steps(model)
    if classes is not None:
        return [*steps, *from_scores(classes, columns)]
    has_log_link = isinstance(model, _WITH_LOG_LINK) or getattr(model, "loss", None) in ("poisson", "gamma")
    return [*steps, Function.named("exp")] if has_log_link else steps


def _network_steps(model: Any, classes: np.ndarray | None) -> list[Step]:
    steps: list[Step] = []
    for weights, bias in zip(model.coefs_, model.intercepts_, strict=True):
        steps += [Linear.of(weights, bias), Function.named(model.activation)]
    steps[-1] = Function.named(model.out_activation_)
    return steps if classes is None else [*steps, expected_class(classes, model.n_outputs_)]


def _score_steps(model: Any) -> tuple[list[Step], int]:
    """Return the steps of a linear or boosted model up to its raw scores, and the number of those."""
    name = type(model).__name__
    if is_classifier(model) and not hasattr(model, "predict_proba"):
        raise UnsupportedModel(f"{name}, which gives no probabilities")
    if name.startswith("GradientBoosting") and model.init in (None, "zero"):
        columns = model.estimators_.shape[1]
        trees = [
            _tree(member, in_column(model.learning_rate * member.tree_.value.ravel(), column, columns))
            for (_, column), member in np.ndenumerate(model.estimators_)
        ]
        base = model._raw_predict_init(np.zeros((1, model.n_features_in_)))
        return [Function.named("float32"), Trees.of(trees), shifted_by(base)], columns
    if name.startswith("HistGradientBoosting") and model.is_categorical_ is None:
        columns = model.n_trees_per_iteration_
        trees = [
            _histogram_tree(member.nodes, column, columns)
            for members in model._predictors
            for column, member in enumerate(members)
        ]
        return [Trees.of(trees), shifted_by(model._baseline_prediction)], columns
    if hasattr(model, "coef_") and hasattr(model, "intercept_"):
        weights = np.atleast_2d(model.coef_).T
        return [Linear.of(weights, model.intercept_)], weights.shape[1]
    raise UnsupportedModel(name)


def _tree(model: Any, values: np.ndarray) -> Tree:
    nodes = model.tree_
    return Tree(
        nodes.feature, nodes.threshold, nodes.missing_go_to_left, nodes.children_left, nodes.children_right, values
    )


def _histogram_tree(nodes: np.ndarray, column: int, columns: int) -> Tree:
    left, right = (np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right"))
    values = in_column(nodes["value"], column, columns)
    return Tree(nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"], left, right, values)
