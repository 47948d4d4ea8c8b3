"""The steps of LightGBM's and XGBoost's models.

Their own files are not stored, since both libraries follow a bad index in one to any memory.
"""

import json
from typing import Any

import numpy as np
from scipy.special import logit

from .steps import Function, Step, Tree, Trees, UnsupportedModel, from_scores, in_column, shifted_by

_CATEGORIES = "categorical splits"
_LOG_LINKS = ("poisson", "gamma", "tweedie")


def lightgbm_steps(model: Any) -> tuple[int, list[Step]]:
    """Return the number of inputs and the steps of a Booster, LGBMRegressor, LGBMClassifier or LGBMRanker."""
    document = getattr(model, "booster_", model).dump_model()
    columns = document["num_tree_per_iteration"]
    rounds = len(document["tree_info"]) // columns
    weight = 1 / rounds if document["average_output"] else 1.0
    trees = [
        _lightgbm_tree(tree["tree_structure"], number % columns, columns, weight)
        for number, tree in enumerate(document["tree_info"])
    ]
    objective = document.get("objective", "custom").split()[0]
    is_classifier = objective in ("binary", "multiclass", "cross_entropy")
    return document["max_feature_idx"] + 1, [Trees.of(trees), *_link(model, objective, is_classifier, columns)]


def _lightgbm_tree(root: dict[str, Any], column: int, columns: int, weight: float) -> Tree:
    nodes, rows = [root], []
    for node in nodes:  # the list grows by each split's children
        if "leaf_coeff" in node:
            raise UnsupportedModel("linear trees")
        if "leaf_value" in node:
            rows.append((0, 0.0, False, -1, -1, weight * node["leaf_value"]))
            continue
        if node["decision_type"] != "<=" or node["missing_type"] == "Zero":
            raise UnsupportedModel(f"{_CATEGORIES} or zero_as_missing")
        # A feature that had no missing values in training reads NaN as 0.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        rows.append((node["split_feature"], node["threshold"], missing_left, len(nodes), len(nodes) + 1, 0.0))
        nodes += [node["left_child"], node["right_child"]]
    feature, threshold, missing_left, left, right, values = map(np.array, zip(*rows, strict=True))
    return Tree(feature, threshold, missing_left, left, right, in_column(values, column, columns))


def xgboost_steps(model: Any) -> tuple[int, list[Step]]:
    """Return the number of inputs and the steps of a Booster, or of a model such as XGBRegressor or XGBClassifier."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if booster is not model and hasattr(model, "best_iteration"):  # only these models' `predict` stops there
        booster = booster[: model.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    kind, shape = learner["gradient_booster"], learner["learner_model_param"]
    if kind["name"] == "gblinear":
        raise UnsupportedModel("the booster gblinear")
    stored = kind.get("gbtree", kind)["model"]
    columns = max(int(shape["num_class"]), int(shape["num_target"]))
    weights = kind.get("weight_drop") or [1.0] * len(stored["trees"])
    trees = [
        _xgboost_tree(tree, column, columns, weight)
        for tree, column, weight in zip(stored["trees"], stored["tree_info"], weights, strict=True)
    ]
    objective = learner["objective"]["name"].partition(":")[2]
    base = np.zeros(columns) + json.loads(shape["base_score"])
    base = logit(base) if objective == "logistic" else np.log(base) if objective in _LOG_LINKS else base
    link = _link(model, objective, objective in ("logistic", "softprob"), columns)
    return int(shape["num_feature"]), [Function.named("float32"), Trees.of(trees), shifted_by(base), *link]


def _xgboost_tree(tree: dict[str, Any], column: int, columns: int, weight: float) -> Tree:
    if any(tree["split_type"]) or int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise UnsupportedModel(f"{_CATEGORIES} or leaves with several outputs")
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    order = [0]
    for node in order:  # the list grows by each split's children, and so leaves out nodes that were pruned
        order += [left[node], right[node]] if left[node] >= 0 else []
    places = np.full(len(left) + 1, -1)  # the last is for a leaf's child, -1
    places[order] = np.arange(len(order))
    conditions = np.array(tree["split_conditions"], np.float32)[order]  # a leaf has its value here
    threshold = np.nextafter(conditions, -np.inf)  # XGBoost goes left only below its condition
    feature, missing_left = (np.array(tree[name])[order] for name in ("split_indices", "default_left"))
    values = in_column(weight * conditions.astype(float), column, columns)
    return Tree(feature, threshold, missing_left, places[left[order]], places[right[order]], values)


def _link(model: Any, objective: str, is_classifier: bool, columns: int) -> list[Step]:
    if is_classifier:
        return from_scores(getattr(model, "classes_", range(max(columns, 2))), columns)
    return [Function.named("exp")] if objective in _LOG_LINKS else []
