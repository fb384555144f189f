"""The migration from format 1, whose header is a tree of class names and fields, to a record of format 2."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastkern.kernels import KERNELS
from fastkern.storage.schema import Record


def _resolved(node: Any, read_array: Callable[[str], Any]) -> Any:
    """The tree with its arrays read, its lists as tuples and its kernel built."""
    if isinstance(node, list):
        return tuple(_resolved(item, read_array) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return read_array(node["array"])
    parts = {name: _resolved(item, read_array) for name, item in node.items()}
    return KERNELS[parts.pop("type")](**parts) if node["type"] in KERNELS else parts


def _preprocessor(old: Record) -> Record:
    """In format 1, every category had an indicator for each level, and nothing was filled in or dropped."""
    return {
        "preprocess": old["method"],
        "input_width": len(old["levels"]),
        "columns": old["columns"],
        "categories": tuple((column, levels) for column, levels in enumerate(old["levels"]) if levels is not None),
        "binary": (),
        "absorbed": (),
        "flagged": (),
        "column_center": old["center"],
        "column_scale": old["scale"],
        "fill": None,
        "dropped": np.zeros(0, np.intp),
    }


def _pca(old: Record) -> Record:
    axes = old["_axes"]
    record = {name: old[name] for name in ("scores", "eigenvalues", "approximation_error", "method", "center")}
    record |= {name: axes[name] for name in ("kernel", "weights", "offset", "mean_weights", "origin")}
    record |= {name: old["_inverse"][name] for name in ("row_mean", "score_mean", "score_products", "cross_products")}
    record |= {"landmarks": axes["anchors"], "trace": old["_trace"], "seed": 0}
    return record | dict.fromkeys(("sampling", "rank", "used_columns", "sample")) | _preprocessor(old["preprocessor"])


def _regression(old: Record) -> Record:
    sample = old["_sample"]
    response = old["_response"]
    plan = old["_plan"]
    fitted = old["fitted"]
    if fitted.ndim != (1 if response["is_vector"] else 2):
        raise ValueError("it is damaged: its arrays do not fit together, at 'fitted'")
    points = sample["table"]["source"]
    if plan is not None and not np.array_equal(points, old["_anchors"]):
        raise ValueError("it is damaged: its arrays do not fit together, at 'points'")
    record = {
        "kernel": old["kernel"],
        "method": "nystrom" if plan is None else "exact",
        "seed": 0 if plan is None else plan["seed"],
        "penalty": old["penalty"],
        "planned_penalty": old["penalty"],
        "criterion": old["_criterion"],
        "approximation_error": None if plan is None else 0.0,
        "row_count": len(fitted),
        "target_names": response["names"],
        "is_vector": response["is_vector"],
        "total_weight": response["total_weight"],
        "target_mean": response["mean"],
        "target_unit": response["unit"],
        "target_varies": response["varies"],
        "landmarks": old["_anchors"],
        "coefficients": old["_coefficients"],
        "intercepts": np.zeros((0, len(response["names"]))),
        "fitted": fitted.reshape(len(fitted), -1),
        "points": points if plan is None else None,
        "y": sample["y"],
        "observation_weights": sample["weights"],
        "owners": sample.get("owners"),
    }
    record |= {name: old["_terms"][name] for name in ("least", "greatest", "two_valued")}
    absent = ("bandwidth_origin", "r2", "loo", "effective_df", "levels", "clusters", "originals", "row_weights")
    return record | dict.fromkeys(absent) | _preprocessor(old["_terms"]["preprocessor"])


def migrate(tree: Any, read_array: Callable[[str], Any]) -> tuple[str, Record]:
    old = _resolved(tree, read_array)
    return ("kernel_pca", _pca(old)) if old["type"] == "BiProjector" else ("regression", _regression(old))
