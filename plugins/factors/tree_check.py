"""Validation of a model's stored trees before XGBoost reads them, since it follows a bad index to any memory.

Stored models hold their trees as UBJSON, and XGBoost must not see them unchecked, so the reader is our own.
"""

from io import BytesIO
from typing import Any

import numpy as np

from paperdesk import InputError
from paperdesk.learning.model import WEIGHTS_MISMATCH

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_PER_NODE = ("left_children", "right_children", "parents", "split_indices", "split_type", "split_conditions",
             "default_left", "base_weights", "loss_changes", "sum_hessian")  # fmt: skip


def require_plain_trees(saved: np.ndarray | None, inputs: int) -> None:
    """Raise InputError unless `saved` is an XGBoost model of sound regression trees on `inputs` numeric features."""
    try:
        source = BytesIO(b"" if saved is None else saved.tobytes())
        document = _read_value(source, source.read(1))
        is_plain = document["version"][0] >= 2 and _is_plain(document["learner"], inputs)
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
    left, right, parents, features, split_types = (tree[name] for name in _PER_NODE[:5])
    size, splits = len(left), np.flatnonzero(left != -1)
    shape = {"num_deleted": "0", "num_feature": str(inputs), "num_nodes": str(size), "size_leaf_vector": "1"}
    return bool(
        tree["tree_param"] == shape
        and all(tree[name].shape == (size,) and np.isfinite(tree[name]).all() for name in _PER_NODE)
        and not any(len(values) for name, values in tree.items() if name.startswith("categories"))
        and not split_types.any()
        and ((features >= 0) & (features < inputs)).all()
        # Every node but the root is the child of exactly one earlier node, and siblings are neighbours.
        and np.array_equal(right, np.where(left == -1, -1, left + 1))
        and np.array_equal(np.sort([*left[splits], *right[splits]]), np.arange(1, size))
        and (left[splits] > splits).all()
        and (parents[[left[splits], right[splits]]] == splits).all()
        and parents[0] == 2**31 - 1
    )


def _read_value(source: BytesIO, marker: bytes) -> Any:
    """Read the value that begins with `marker`, in the subset of Universal Binary JSON that XGBoost writes."""
    if marker == b"{":
        table = {}
        while (marker := source.read(1)) != b"}":
            if (key := source.read(_read_length(source, marker)).decode()) in table:
                raise ValueError("a repeated key")
            table[key] = _read_value(source, source.read(1))
        return table
    if marker == b"[":
        marker = source.read(1)
        dtype = None
        if marker == b"$":
            dtype = np.dtype(_NUMBERS[source.read(1)])
            marker = source.read(1)
        if marker != b"#":
            raise ValueError("an array without a count")
        count = _read_length(source, source.read(1))
        if dtype is None:
            return [_read_value(source, source.read(1)) for _ in range(count)]
        return np.frombuffer(source.read(count * dtype.itemsize), dtype, count)
    if marker == b"S":
        return source.read(_read_length(source, source.read(1))).decode()
    dtype = np.dtype(_NUMBERS[marker])
    return np.frombuffer(source.read(dtype.itemsize), dtype, 1).item()


def _read_length(source: BytesIO, marker: bytes) -> int:
    if marker != b"L" or (length := _read_value(source, marker)) < 0:
        raise ValueError("no length")
    return length
