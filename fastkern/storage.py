"""Model files: one .npz of plain arrays and a JSON description, with a format version and no pickle."""

import json
import math
import os
import zipfile
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from fastkern import memory
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.table import Table
from fastkern.kernels import Gaussian, Linear, Matern, Polynomial, Sigmoid
from fastkern.pca.axes import Axes
from fastkern.pca.preimage import LinearInverse
from fastkern.pca.projector import BiProjector
from fastkern.regression.exact_smoother import Plan
from fastkern.regression.model import KernelRegression
from fastkern.regression.response import Response
from fastkern.regression.sample import Collapsed, Sample
from fastkern.regression.terms import Terms

FORMAT = 1
_HEADER = "fastkern"
_ARRAY, _TYPE = "array", "type"

# A file names these types and their fields. Renaming either needs a new FORMAT, and a migration.
_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Gaussian,
        Matern,
        Linear,
        Polynomial,
        Sigmoid,
        Preprocessor,
        Axes,
        LinearInverse,
        BiProjector,
        Plan,
        Response,
        Sample,
        Collapsed,
        Terms,
        KernelRegression,
    )
}
_NOT_SAVED = ("index", "_checksum")


def _describe(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON for `value`, whose arrays are added to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) is tuple:
        return [_describe(item, arrays) for item in value]
    if isinstance(value, Table):
        return {_TYPE: "Table", "source": _describe(value.map(lambda block: block, value.width), arrays)}
    if hasattr(value, "__array__"):
        arrays[name := f"a{len(arrays)}"] = np.asarray(value)
        return {_ARRAY: name}
    if _TYPES.get(type(value).__name__) is not type(value):
        raise TypeError(
            f"A model with the callable kernel {value!r} cannot be saved, because a model file holds no code. "
            "Use a built-in kernel, or pickle the model."
        )
    names = Plan._fields if isinstance(value, Plan) else [part.name for part in fields(value)]
    return {_TYPE: type(value).__name__} | {
        name: None if name in _NOT_SAVED else _describe(getattr(value, name), arrays) for name in names
    }


def _rebuild(description: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(description, list):
        return tuple(_rebuild(item, archive) for item in description)
    if not isinstance(description, dict):
        return description
    if _ARRAY in description:
        return _read_array(archive, description[_ARRAY])
    parts = {name: _rebuild(item, archive) for name, item in description.items() if name != _TYPE}
    if description[_TYPE] == "Table":
        return Table(parts["source"], "X", parts["source"].shape[1])
    return _TYPES[description[_TYPE]](**parts)


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """Read a member only if the file really holds as many bytes as its header declares."""
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) != (1, 0):
            raise ValueError(f"{name} has an unknown array format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        declared = math.prod(shape) * dtype.itemsize
        if declared > min(member.file_size, os.path.getsize(archive.filename or "")):
            raise ValueError(f"it declares an array of {memory.size_text(declared / 8)}, more than it holds")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def _check_shapes(model: Any) -> None:
    """The compiled loops trust their input, so a file's arrays must agree with each other."""
    width = model.preprocessor.width
    expected: list[tuple[Any, ...]] = []
    if isinstance(model, BiProjector):
        axes, inverse, k = model._axes, model._inverse, model.ncomp
        m, fitted = len(axes.anchors), len(inverse.score_mean)
        expected += [
            (model.scores, len(model.scores), k),
            (axes.anchors, m, width),
            (axes.weights, m, k),
            (axes.mean_weights, m),
        ]
        expected += [(inverse.score_products, fitted, fitted), (inverse.cross_products, fitted, width)]
    else:
        sample, m, k = model._sample, len(model._anchors), len(model._response.mean)
        n = len(sample.y)
        expected += [(model._anchors, m, width), (model._coefficients, m, k), (sample.y, n, k), (sample.weights, n, 1)]
        expected.append((sample.table.source, m if isinstance(sample, Collapsed) else n, width))
        if model._plan is not None and model._plan.landmarks is not None:
            expected.append((model._plan.landmarks, len(model._plan.landmarks), width))
    if any(values.shape != tuple(shape) or values.dtype != np.float64 for values, *shape in expected):
        raise ValueError("its arrays do not fit together")


def save(model: BiProjector | KernelRegression, path: str | PathLike[str]) -> None:
    """Write to `path` as given. A file already there is replaced whole, or not at all."""
    if isinstance(model, KernelRegression):
        model._check_rows()
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": FORMAT, "model": _describe(model, arrays)})
    arrays[_HEADER] = np.frombuffer(header.encode(), dtype=np.uint8)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)  # a private file stays private
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | PathLike[str]) -> Any:
    """The BiProjector or KernelRegression in a file written by its `save`. Loading runs no code."""
    try:
        with zipfile.ZipFile(path) as archive:
            if f"{_HEADER}.npy" not in archive.namelist():
                raise ValueError("it was not written by fastkern")
            header = json.loads(_read_array(archive, _HEADER).tobytes())
            if header["format"] > FORMAT:
                raise ValueError(
                    f"it has format {header['format']}, newer than this version's {FORMAT}. Upgrade fastkern"
                )
            model = _rebuild(header["model"], archive)
            _check_shapes(model)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(
            f"Cannot load {os.fspath(path)!r}: it is truncated or damaged, or is not a fastkern model file ({error})."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}: {error}.") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}: its description is damaged ({error!r}).") from error
    return model
