"""The archive: one .npz of plain arrays and a JSON header, with no pickle."""

import errno
import json
import math
import os
import stat
import zipfile
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from fastkern import memory
from fastkern.arrays import SparseRows
from fastkern.kernels import KERNELS
from fastkern.storage import format_1, schema
from fastkern.storage.records import materialised
from fastkern.storage.schema import FORMAT, Record

_HEADER = "fastkern"
_SPARSE_PARTS = ("data", "indices", "indptr")


def _members(kind: str, record: Record) -> dict[str, Any]:
    kernel = record["kernel"]
    if KERNELS.get(type(kernel).__name__) is not type(kernel):
        raise TypeError(
            f"A model with the callable kernel {kernel!r} cannot be saved, because a model file holds no code. "
            "Use a built-in kernel, or pickle the model."
        )
    record = materialised(record)
    schema.check(kind, record)
    members: dict[str, Any] = {}
    values = {
        "kernel": {"name": type(kernel).__name__} | {part.name: getattr(kernel, part.name) for part in fields(kernel)}
    }
    sparse = {}
    for name, value in record.items():
        if isinstance(value, SparseRows):
            sparse[name] = value.width
            members |= {f"{name}.{part}": getattr(value, part) for part in _SPARSE_PARTS}
        elif isinstance(value, np.ndarray):
            members[name] = value
        elif name != "kernel":
            values[name] = value
    shapes = {name: array.shape for name, array in members.items()}
    header = {"format": FORMAT, "kind": kind, "values": values, "arrays": shapes, "sparse": sparse}
    return members | {_HEADER: np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)}


def _refuse_unless_replaceable(target: Path) -> None:
    mode = target.stat().st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "Not a regular file")
    if not (mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only")


def write(path: str | PathLike[str], kind: str, record: Record) -> None:
    """Write to `path` as given. A file that is already there is replaced whole, or not at all."""
    members = _members(kind, record)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        if target.exists():
            _refuse_unless_replaceable(target)
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)  # a private file stays private
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """Read a member only if the file really holds as many bytes as its header declares."""
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) != (1, 0):
            raise ValueError(f"it is damaged: {name} has an unknown array format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        declared = math.prod(shape) * dtype.itemsize
        if declared > min(member.file_size, os.path.getsize(archive.filename or "")):
            raise ValueError(
                f"it is damaged: it declares an array of {memory.size_text(declared / 8)}, more than it holds"
            )
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _read_archive(archive: zipfile.ZipFile) -> tuple[str, Record]:
    if archive.testzip() is not None:  # checks every byte before any is believed
        raise zipfile.BadZipFile("a checksum does not match")
    if f"{_HEADER}.npy" not in archive.namelist():
        raise ValueError("it is damaged, or was not written by fastkern")
    header = json.loads(_read_array(archive, _HEADER).tobytes())
    if header["format"] > FORMAT:
        raise ValueError(f"it has format {header['format']}, newer than this version's {FORMAT}. Upgrade fastkern")
    if header["format"] == 1:
        return format_1.migrate(header["model"], lambda name: _read_array(archive, name))
    record = {name: _with_tuples(value) for name, value in header["values"].items()}
    parameters = dict(record["kernel"])
    record["kernel"] = KERNELS[parameters.pop("name")](**parameters)
    for name, shape in header["arrays"].items():
        record[name] = _read_array(archive, name)
        if record[name].shape != tuple(shape):
            raise ValueError(f"it is damaged: {name!r} does not have the shape that it was saved with")
    for name, width in header["sparse"].items():
        data, indices, indptr = (record.pop(f"{name}.{part}") for part in _SPARSE_PARTS)
        record[name] = SparseRows(data, indices, indptr, width)
    return header["kind"], record


def read(path: str | PathLike[str]) -> tuple[str, Record]:
    """The kind of model in a file, and its checked record."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                kind, record = _read_archive(archive)
            schema.check(kind, record)
        except Exception as error:  # zipfile and NumPy raise many kinds for a damaged file
            if type(error) is ValueError and str(error).startswith("it "):
                raise ValueError(f"Cannot load {os.fspath(path)!r}: {error}.") from None
            raise ValueError(
                f"Cannot load {os.fspath(path)!r}: it is truncated or damaged, or is not a fastkern model file "
                f"({type(error).__name__}: {error})."
            ) from error
    return kind, record
