"""Checking saved trees before XGBoost reads them. It trusts their indices, and a wrong one reaches any memory."""

from io import BytesIO
from typing import Any

import numpy as np

from paperdesk import InputError
from paperdesk.learning.model_validation import WEIGHTS_MISMATCH

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_PER_NODE = ("left_children", "right_children", "parents", "split_indices", "split_type", "split_conditions",
             "default_left", "base_weights", "loss_changes", "sum_hessian")  # fmt: skip


def require_plain_trees(saved: np.ndarray | None, inputs: int) -> None:
    """Only what `grow` writes passes: one regression tree a round, which splits on numbers."""
    try:
        source = BytesIO(b"" if saved is None else saved.tobytes())
        whole = _value(source, source.read(1))
        is_plain = whole["version"][0] >= 2 and _is_plain(whole["learner"], inputs)
    except (KeyError, ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError):
        is_plain = False
    if not is_plain:
        raise InputError(WEIGHTS_MISMATCH)


def _is_plain(learner: dict[str, Any], inputs: int) -> bool:
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    model, count = booster["model"], len(booster["model"]["trees"])
    return (
        (booster["name"], learner["objective"]["name"]) == ("gbtree", "reg:squarederror")
        and (shape["num_feature"], shape["num_target"], shape["num_class"]) == (str(inputs), "1", "0")
        and model["gbtree_model_param"] == {"num_parallel_tree": "1", "num_trees": str(count)}
        and (list(model["iteration_indptr"]), list(model["tree_info"])) == (list(range(count + 1)), [0] * count)
        and not any(map(len, [*model.get("cats", {}).values(), learner["feature_names"], learner["feature_types"]]))
        and all(tree["id"] == number and _is_a_tree(tree, inputs) for number, tree in enumerate(model["trees"]))
    )


def _is_a_tree(tree: dict[str, Any], inputs: int) -> bool:
    left, right, parents, features, kinds = (tree[name] for name in _PER_NODE[:5])
    size, forks = len(left), np.flatnonzero(left != -1)
    shape = {"num_deleted": "0", "num_feature": str(inputs), "num_nodes": str(size), "size_leaf_vector": "1"}
    return bool(
        tree["tree_param"] == shape
        and all(tree[name].shape == (size,) and np.isfinite(tree[name]).all() for name in _PER_NODE)
        and not any(len(values) for name, values in tree.items() if name.startswith("categories"))
        and not kinds.any()
        and ((features >= 0) & (features < inputs)).all()
        # Every node but the root is the child of exactly one earlier node, and siblings are neighbours.
        and np.array_equal(right, np.where(left == -1, -1, left + 1))
        and np.array_equal(np.sort([*left[forks], *right[forks]]), np.arange(1, size))
        and (left[forks] > forks).all()
        and (parents[[left[forks], right[forks]]] == forks).all()
        and parents[0] == 2**31 - 1
    )


def _value(source: BytesIO, marker: bytes) -> Any:
    """The part of Universal Binary JSON that XGBoost writes."""
    if marker == b"{":
        table = {}
        while (marker := source.read(1)) != b"}":
            if (key := source.read(_length(source, marker)).decode()) in table:
                raise ValueError("a repeated key")
            table[key] = _value(source, source.read(1))
        return table
    if marker == b"[":
        marker, kind = source.read(1), None
        if marker == b"$":
            kind, marker = np.dtype(_NUMBERS[source.read(1)]), source.read(1)
        if marker != b"#":
            raise ValueError("an array without a count")
        count = _length(source, source.read(1))
        if kind is None:
            return [_value(source, source.read(1)) for _ in range(count)]
        return np.frombuffer(source.read(count * kind.itemsize), kind, count)
    if marker == b"S":
        return source.read(_length(source, source.read(1))).decode()
    kind = np.dtype(_NUMBERS[marker])
    return np.frombuffer(source.read(kind.itemsize), kind, 1).item()


def _length(source: BytesIO, marker: bytes) -> int:
    if marker != b"L" or (length := _value(source, marker)) < 0:
        raise ValueError("no length")
    return length
