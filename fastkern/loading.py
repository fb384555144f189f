"""`load`: from a model file to the model."""

import os
from os import PathLike
from typing import Any

from fastkern.pca.projector import BiProjector
from fastkern.regression.classifier import KernelClassification
from fastkern.regression.model import KernelRegression
from fastkern.storage.files import read

_MODELS: dict[str, Any] = {
    "kernel_pca": BiProjector,
    "regression": KernelRegression,
    "classifier": KernelClassification,
}


def load(path: str | PathLike[str]) -> BiProjector | KernelRegression | KernelClassification:
    """Read a model that its `save` wrote, in this release or an earlier one. Loading runs no code.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    BiProjector, KernelRegression or KernelClassification

    Raises
    ------
    ValueError
        If the file is damaged, foreign, or from a later release.

    Examples
    --------
    >>> kernel_pca([0.0, 1.0, 3.0], 1).save("model.npz")
    >>> load("model.npz").ncomp
    1
    """
    kind, record = read(path)
    try:
        model: BiProjector | KernelRegression | KernelClassification = _MODELS[kind].from_record(record)
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}: it is damaged ({error}).") from error
    return model
