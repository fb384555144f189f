"""Format 2: every field that a model file holds, and the one place where they are checked.

A field is an array, whose shape is written in named sizes, or a JSON value. The compiled loops trust their input,
so a size must be the same wherever its name occurs. docs/model-files.md says what each field means.
"""

from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import SparseRows
from fastkern.data.preprocessing import METHODS
from fastkern.kernels import Kernel, rule_of
from fastkern.linalg.products import largest

FORMAT = 2
type Record = dict[str, Any]


class ArrayField(NamedTuple):
    shape: str  # sizes, separated by spaces
    dtype: Any = np.float64
    optional: bool = False
    least: float = -np.inf
    below: str | None = None  # for indices: the size that they must stay under
    may_be_sparse: bool = False


class ValueField(NamedTuple):
    kinds: tuple[type, ...]
    optional: bool = False
    choices: tuple[str, ...] | None = None
    length: str | None = None
    least: float = -np.inf


_NUMBER = (float, int)
_TINY = float(np.finfo(float).tiny)

_PREPROCESSOR = {
    "kernel": ValueField((Kernel,)),
    "preprocess": ValueField((str,), choices=METHODS),
    "input_width": ValueField((int,), least=1),
    "columns": ValueField((tuple,), optional=True, length="inputs"),
    "categories": ValueField((tuple,)),
    "binary": ValueField((tuple,)),
    "absorbed": ValueField((tuple,)),
    "flagged": ValueField((tuple,)),
    "column_center": ArrayField("scaled", optional=True),
    "column_scale": ArrayField("scaled", optional=True, least=0),
    "fill": ArrayField("numbers", optional=True),
    "dropped": ArrayField("dropped", np.intp, least=0),
    "seed": ValueField((int,), least=0),
    "landmarks": ArrayField("landmarks width", may_be_sparse=True),
}
_PCA = {
    "method": ValueField((str,), choices=("exact", "orthogonal", "double", "standard")),
    "center": ValueField((bool,)),
    "sampling": ValueField((str,), optional=True, choices=("pivoted", "uniform", "kmeans")),
    "rank": ValueField((int,), optional=True, least=1),
    "trace": ValueField(_NUMBER, optional=True),
    "approximation_error": ValueField(_NUMBER, optional=True),
    "scores": ArrayField("rows components"),
    "eigenvalues": ArrayField("components", least=_TINY),
    "weights": ArrayField("landmarks components"),
    "offset": ArrayField("components"),
    "mean_weights": ArrayField("landmarks"),
    "origin": ArrayField("width", optional=True),
    "used_columns": ArrayField("used", np.intp, optional=True, least=0, below="width"),
    "row_mean": ArrayField("used"),
    "score_mean": ArrayField("fitted_components"),
    "score_products": ArrayField("fitted_components fitted_components"),
    "cross_products": ArrayField("fitted_components used"),
    "sample": ArrayField("sample width", optional=True, may_be_sparse=True),
}
_REGRESSION = {
    "method": ValueField((str,), choices=("exact", "nystrom")),
    "penalty": ValueField(_NUMBER, least=_TINY),
    "planned_penalty": ValueField(_NUMBER, least=_TINY),
    "criterion": ValueField((str,), optional=True, choices=("loo", "gcv")),
    "bandwidth_origin": ValueField((str,), optional=True),
    "approximation_error": ValueField(_NUMBER, optional=True),
    "row_count": ValueField((int,), least=1),
    "target_names": ValueField((tuple,), length="targets"),
    "is_vector": ValueField((bool,)),
    "total_weight": ValueField(_NUMBER, least=_TINY),
    "target_mean": ArrayField("targets"),
    "target_unit": ArrayField("targets", least=_TINY),
    "target_varies": ArrayField("targets", np.bool_),
    "coefficients": ArrayField("landmarks targets"),
    "intercepts": ArrayField("levels targets"),
    "least": ArrayField("scaled", optional=True),
    "greatest": ArrayField("scaled", optional=True),
    "two_valued": ArrayField("scaled", np.bool_, optional=True),
    "r2": ArrayField("targets", optional=True),
    "loo": ArrayField("targets", optional=True),
    "effective_df": ValueField(_NUMBER, optional=True),
    # The training data, which `for_prediction` leaves out.
    "fitted": ArrayField("rows targets", optional=True),
    "points": ArrayField("points width", optional=True, may_be_sparse=True),
    "levels": ArrayField("points absorbed", np.intp, optional=True, least=0, below="levels"),
    "y": ArrayField("observations targets", optional=True),
    "observation_weights": ArrayField("observations 1", optional=True, least=0),
    "owners": ArrayField("observations", np.intp, optional=True, least=0, below="points"),
    "clusters": ArrayField("observations", np.intp, optional=True, least=0, below="observations"),
    "originals": ArrayField("rows", np.intp, optional=True, least=0, below="observations"),
    "row_weights": ArrayField("rows 1", optional=True, least=0),
}
_CLASSIFIER = {
    "classes": ValueField((tuple,), length="classes"),
    "calibration": ArrayField("classes 4"),
    "linear": ArrayField("width classes", optional=True),
    "loo_accuracy": ValueField(_NUMBER, least=0),
}
FIELDS: dict[str, dict[str, Any]] = {
    "kernel_pca": _PREPROCESSOR | _PCA,
    "regression": _PREPROCESSOR | _REGRESSION,
    "classifier": _PREPROCESSOR | _REGRESSION | _CLASSIFIER,
}


def _mismatch(name: str) -> ValueError:
    return ValueError(f"it is damaged: its arrays do not fit together, at {name!r}")


def _is_level(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)


def _preprocessor_sizes(record: Record) -> dict[str, int]:
    inputs = record["input_width"]
    levels = dict(record["categories"])
    special = {*record["binary"], *record["absorbed"]}
    consistent = (
        all(type(column) is int and 0 <= column < inputs for column in (*levels, *record["flagged"]))
        and all(len(found) > 0 and all(map(_is_level, found)) for found in levels.values())
        and special <= set(levels)
        and len(special) == len(record["binary"]) + len(record["absorbed"])
        and all(len(levels[column]) == 2 for column in record["binary"])
        and not set(record["flagged"]) & (set(levels) - set(record["binary"]))
        and (record["fill"] is not None or not record["flagged"])
        and all(isinstance(name, str) for name in record["columns"] or ())
    )
    if not consistent:
        raise _mismatch("categories")
    numbers = inputs - len(levels) + len(record["binary"])
    scaled = numbers + len(record["flagged"])
    return {
        "1": 1,
        "4": 4,
        "inputs": inputs,
        "numbers": numbers,
        "scaled": scaled,
        "width": scaled + sum(len(found) for column, found in levels.items() if column not in special),
        "absorbed": len(record["absorbed"]),
        "levels": sum(len(levels[column]) for column in record["absorbed"]),
    }


def _implied_sizes(kind: str, record: Record, sizes: dict[str, int]) -> list[tuple[str, str]]:
    """Pairs of sizes that are equal because the field which would tell them apart is absent."""
    if kind == "kernel_pca":
        if sizes["components"] > sizes["fitted_components"] or not sizes["components"]:
            raise _mismatch("eigenvalues")
        return [("used", "width")] * (record["used_columns"] is None) + [("rows", "landmarks")] * (
            record["method"] == "exact"
        )
    together = [("least", "greatest", "two_valued"), ("fitted", "y"), ("originals", "row_weights")]
    for names in together:
        if len({record[name] is None for name in names}) > 1:
            raise _mismatch(names[0])
    pairs = [("classes", "targets")] if kind == "classifier" else []
    if record["y"] is None:
        return pairs
    if (record["levels"] is None) != (sizes["absorbed"] == 0):
        raise _mismatch("levels")
    sizes["row_count"] = record["row_count"]
    sizes.setdefault("points", sizes["landmarks"])
    pairs.append(("rows", "row_count"))
    pairs += [("points", "observations")] * (record["owners"] is None)
    return pairs + [("rows", "observations")] * (record["originals"] is None)


def _is_sound(rows: SparseRows) -> bool:
    arrays = ((rows.data, np.float64), (rows.indices, np.intp), (rows.indptr, np.intp))
    if any(part.dtype != dtype or part.ndim != 1 for part, dtype in arrays):
        return False
    if not len(rows.indptr) or rows.indptr[0] != 0 or not rows.indptr[-1] == len(rows.data) == len(rows.indices):
        return False
    if (np.diff(rows.indptr) < 0).any() or rows.indices.min(initial=0) < 0 or rows.indices.max(initial=0) >= rows.width:
        return False
    return bool(((np.diff(rows.indices) > 0) | (np.diff(rows.row_numbers()) > 0)).all())


def _check_value(name: str, field: ValueField, value: Any) -> None:
    right = isinstance(value, field.kinds) and (field.choices is None or value in field.choices)
    if right and isinstance(value, _NUMBER):
        right = field.least <= value < np.inf
    if not right or (isinstance(value, Kernel) and rule_of(value)):
        raise ValueError(f"it is damaged: {name!r} cannot be {value!r}")


def _check_array(name: str, field: ArrayField, values: Any, sizes: dict[str, int]) -> None:
    if isinstance(values, SparseRows):
        if not (field.may_be_sparse and _is_sound(values)):
            raise _mismatch(name)
    elif not isinstance(values, np.ndarray) or values.dtype != field.dtype:
        raise _mismatch(name)
    names = field.shape.split()
    if len(values.shape) != len(names):
        raise _mismatch(name)
    if any(sizes.setdefault(size, length) != length for size, length in zip(names, values.shape, strict=True)):
        raise _mismatch(name)
    finite = field.dtype != np.float64 or np.isfinite(largest(values))
    if not finite or (field.least > -np.inf and (values < field.least).any()):
        raise ValueError(f"it is damaged: {name!r} holds a value that it cannot have")


def check(kind: str, record: Record) -> None:
    """Raise ValueError unless the record is a whole model of this kind."""
    fields = FIELDS[kind]
    if set(record) != set(fields):
        raise ValueError(f"it is damaged: it lacks or adds the fields {sorted(set(record) ^ set(fields))}")
    present = {name: field for name, field in fields.items() if record[name] is not None or not field.optional}
    for name, field in present.items():
        if isinstance(field, ValueField):
            _check_value(name, field, record[name])
    sizes = _preprocessor_sizes(record)
    for name, field in present.items():
        if isinstance(field, ArrayField):
            _check_array(name, field, record[name], sizes)
        elif field.length and sizes.setdefault(field.length, len(record[name])) != len(record[name]):
            raise _mismatch(name)
    for first, second in _implied_sizes(kind, record, sizes):
        if sizes[first] != sizes[second]:
            raise _mismatch(first)
    for name, field in present.items():
        if isinstance(field, ArrayField) and field.below and (record[name] >= sizes[field.below]).any():
            raise _mismatch(name)
    if not sizes["landmarks"]:
        raise _mismatch("landmarks")
