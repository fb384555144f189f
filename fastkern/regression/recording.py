"""Between the parts of a regression model and the flat fields of its file."""

from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Array, dense, equal_rows
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.ranges import Ranges
from fastkern.data.table import Table
from fastkern.kernels import KernelLike
from fastkern.regression.function import Function
from fastkern.regression.response import Response
from fastkern.regression.sample import Sample
from fastkern.regression.training import Training
from fastkern.storage import records
from fastkern.storage.schema import Record

_TRAINING_FIELDS = ("points", "levels", "y", "observation_weights", "owners", "clusters", "originals", "row_weights")


class Settings(NamedTuple):
    """How a model came to be."""

    method: str
    criterion: str | None  # None if the penalty was given
    bandwidth_origin: str | None
    planned_penalty: float  # the one that the exact solver was chosen for
    approximation_error: float | None
    row_count: int
    seed: int


class Statistics(NamedTuple):
    """Whatever the fit had found already, or what cannot be found without the training data."""

    r2: Array | None = None
    loo: Array | None = None
    effective_df: float | None = None


def _of_training(training: Training | None, function: Function) -> Record:
    if training is None:
        return dict.fromkeys(_TRAINING_FIELDS) | {"dropped": np.zeros(0, np.intp)}
    training.check_unchanged()
    sample = training.sample
    table = sample.table
    points = table.whole() if table.sparse or table.checked else table.map(dense, table.width)
    return {
        "dropped": training.dropped,
        "points": None if equal_rows(points, function.landmarks) else points,
        "levels": sample.levels,
        "y": sample.y,
        "observation_weights": sample.weights,
        "owners": sample.owners,
        "clusters": sample.clusters,
        "originals": training.originals,
        "row_weights": training.row_weights,
    }


def of_parts(function: Function, ranges: Ranges | None, training: Training | None) -> Record:
    response = function.response
    record: Record = {
        "landmarks": function.landmarks,
        "coefficients": function.coefficients,
        "intercepts": function.intercepts,
        "target_names": response.names,
        "target_mean": response.mean,
        "target_unit": response.unit,
        "target_varies": response.varies,
        "is_vector": response.is_vector,
        "total_weight": response.total_weight,
    }
    record |= {name: getattr(ranges, name, None) for name in ("least", "greatest", "two_valued")}
    return record | records.of_preprocessor(function.preprocessor) | _of_training(training, function)


def to_function(record: Record, kernel: KernelLike, preprocessor: Preprocessor) -> Function:
    response = Response(
        record["target_mean"],
        record["target_unit"],
        record["target_names"],
        record["is_vector"],
        record["total_weight"],
        record["target_varies"],
    )
    return Function(kernel, record["landmarks"], record["coefficients"], record["intercepts"], preprocessor, response)


def to_training(record: Record, preprocessor: Preprocessor, index: Any) -> Training | None:
    if record["y"] is None:
        return None
    sample = Sample(
        Table.of(record["landmarks"] if record["points"] is None else record["points"]),
        record["y"],
        record["observation_weights"],
        record["owners"],
        record["levels"],
        preprocessor.level_count,
        record["clusters"],
    )
    return Training(sample, record["dropped"], record["originals"], record["row_weights"], index)
