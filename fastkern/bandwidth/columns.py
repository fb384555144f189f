"""A bandwidth for each column: users give one for each column of X, and the engine needs one for each output."""

import numpy as np

from fastkern.arrays import Array
from fastkern.data.preprocessing import Preprocessor
from fastkern.kernels import KernelLike, Radial, per_column


def _kernel_columns(fitted: Preprocessor) -> list[int]:
    return [column for column in range(fitted.input_width) if column not in fitted.absorbed]


def on_outputs(kernel: KernelLike, fitted: Preprocessor) -> KernelLike:
    """The kernel for preprocessed rows. All the outputs of one column share its bandwidth."""
    if not isinstance(kernel, Radial) or not isinstance(kernel.bandwidth, tuple | dict):
        return kernel
    columns = _kernel_columns(fitted)
    listed = per_column(kernel, [fitted.name(column) for column in columns], len(columns))
    assert isinstance(listed, Radial)
    return kernel.at(np.array(listed.bandwidth)[np.searchsorted(columns, fitted.inputs)].tolist())


def on_inputs(kernel: KernelLike, fitted: Preprocessor) -> KernelLike:
    """The inverse of `on_outputs`: a dict if the columns have names."""
    if not isinstance(kernel, Radial) or not isinstance(kernel.bandwidth, tuple):
        return kernel
    by_input = dict(zip(fitted.inputs.tolist(), kernel.bandwidth, strict=True))
    columns = _kernel_columns(fitted)
    if fitted.columns is None:
        return kernel.at([by_input[column] for column in columns])
    return kernel.at({fitted.name(column): by_input[column] for column in columns})


def totals_by_input(values: Array, fitted: Preprocessor) -> Array:
    """Add up a number for each output, by the column of X that it comes from."""
    return np.asarray(np.bincount(fitted.inputs, values, fitted.input_width), dtype=np.float64)
