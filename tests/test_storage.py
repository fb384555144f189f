import io
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastkern as fk
from fastkern.storage.schema import FORMAT

SAVED = Path(__file__).parent / "saved"
MODELS = {
    "nystrom_approx": lambda X, y: fk.nystrom_approx(X, 3, landmarks=20, preprocess="standardize").truncate(2),
    "kernel_pca": lambda X, y: fk.kernel_pca(X, kernel=fk.Matern(nu=2.5), preprocess="robust"),
    "linear_pca": lambda X, y: fk.kernel_pca(X, kernel=fk.Linear()),
    "krls_exact": lambda X, y: fk.krls(X, y, weights=1 + np.arange(len(y)) % 3),
    "krls_nystrom": lambda X, y: fk.krls(X, np.column_stack([y, y * y]), kernel=fk.Polynomial(2), landmarks=12),
    "krls_panel": lambda X, y: fk.krls(X.assign(unit=np.arange(len(y)) % 30), y, absorb="unit", cluster="unit"),
    "krls_gaps": lambda X, y: fk.krls(X.mask(np.eye(*X.shape, dtype=bool)), y, missing="impute"),
    "krls_copies": lambda X, y: fk.krls(pd.concat([X, X]), pd.concat([y, y]), kernel=fk.Matern("learned")),
    "classifier": lambda X, y: fk.kernel_classifier(X, np.where(y > y.median(), "high", "low")),
}
pytestmark = pytest.mark.filterwarnings(r"ignore:The \d+ landmarks limit this fit")


@pytest.fixture
def table():
    return pd.read_csv(SAVED / "table.csv").assign(unit=3)


def outputs(model, X):
    if isinstance(model, fk.BiProjector):
        rebuilt = model.preprocessor.transform(model.reconstruct(X))
        found = [model.scores, model.project(X), rebuilt, model.explained_variance_ratio, model.landmarks]
    elif isinstance(model, fk.KernelClassification):
        found = [model.predict_proba(X), model.loo_accuracy]
    else:
        effects = model.average_effects(debias=False, weights=np.ones(len(model.fitted)))
        found = [model.predict(X), model.predict_se(X), model.residuals, model.loo_mse, model.dual_coefficients]
        found += [effects.estimate, effects.std_error, *model.marginal_effects().values()]
    return np.concatenate([np.ravel(values) for values in found])


@pytest.fixture
def path(tmp_path, xy):
    fk.krls(*xy).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents[member] = change(contents[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_same_bits(name, table, tmp_path):
    model = MODELS[name](table.drop(columns=["y", "unit"]), table.y)
    model.save(tmp_path / "model")
    loaded = fk.load(tmp_path / "model")
    assert_array_equal(outputs(loaded, table), outputs(model, table))
    assert repr(loaded) == repr(model)
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("penalty", ["loo", 0.1])
def test_an_iterative_fit_keeps_its_bits_and_is_saved_in_linear_space(penalty, rng, tmp_path):
    X = rng.normal(size=(6000, 4))
    fit = fk.krls(X, np.sin(2 * X[:, 0]) + rng.normal(0, 0.2, 6000), penalty=penalty)
    fit.save(path := tmp_path / "model.npz")
    assert_array_equal(outputs(fk.load(path), X[:4]), outputs(fit, X[:4]))
    assert path.stat().st_size < 5 * X.nbytes
    assert "estimated" in str(fit.summary())


@pytest.mark.parametrize(
    "file", sorted(SAVED.glob("format_*/*.npz")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_files_of_every_format_open_and_give_what_they_gave(file, table, tmp_path):
    """Beside each file are the `outputs` of the release that wrote it, with exact leverages."""
    fk.load(file).save(tmp_path / "again.npz")
    for model in map(fk.load, (file, tmp_path / "again.npz")):
        assert_allclose(outputs(model, table[:5]), np.load(file.with_suffix(".outputs.npy")), rtol=1e-6, atol=1e-7)


def test_every_truncation_is_a_clear_error(path):
    content = path.read_bytes()
    for size in [*range(0, len(content), 499), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            fk.load(path)


FUZZED = ["format_1/krls_exact", "format_1/linear_pca", "format_2/krls_panel", "format_2/nystrom_approx"]


@pytest.mark.parametrize("name", [*FUZZED, "format_2/classifier"])
def test_a_flipped_bit_is_refused_or_changes_nothing(name, table, rng, tmp_path):
    good, path, refused = (SAVED / f"{name}.npz").read_bytes(), tmp_path / "model.npz", 0
    expected = outputs(fk.load(SAVED / f"{name}.npz"), table[:5])
    headers = [found.start() + 8 for found in re.finditer(b"\x93NUMPY", good)]
    for place in [*headers, *rng.integers(len(good), size=100), *rng.integers(len(good) - 1000, len(good), 100)]:
        damaged = bytearray(good)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            model = fk.load(path)
        except ValueError:
            refused += 1
        else:
            assert_array_equal(outputs(model, table[:5]), expected)
    assert refused > 100


@pytest.mark.parametrize("name", [*FUZZED, "format_2/classifier"])
def test_any_array_of_the_wrong_shape_or_type_is_refused(name, tmp_path):
    with np.load(SAVED / f"{name}.npz") as archive:
        arrays = {member: archive[member] for member in archive if archive[member].size and member != "fastkern"}
    for member, values in arrays.items():
        for wrong in (values[1:], values[..., None], values.astype(np.float16), values.astype(object)):
            path = Path(shutil.copy(SAVED / f"{name}.npz", tmp_path))
            rewrite(path, f"{member}.npy", lambda _, wrong=wrong: npy(wrong))
            with pytest.raises(ValueError, match="damaged"):
                fk.load(path)


def test_a_foreign_file_is_refused(path):
    np.savez(path, a=np.arange(3))
    with pytest.raises(ValueError, match="not written by fastkern"):
        fk.load(path)


def test_a_newer_file_is_refused(path):
    rewrite(path, "fastkern.npy", lambda _: npy(np.frombuffer(json.dumps({"format": FORMAT + 1}).encode(), np.uint8)))
    with pytest.raises(ValueError, match=rf"format {FORMAT + 1}.*Upgrade"):
        fk.load(path)


def test_declared_sizes_are_checked_before_anything_is_allocated(path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    rewrite(path, "y.npy", lambda _: stream.getvalue())
    with pytest.raises(ValueError, match=r"declares an array of 8\.0 TB"):
        fk.load(path)


def test_a_failed_save_leaves_the_old_file(path, xy, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="callable kernel"):
        fk.kernel_pca(xy[0], kernel=naive.laplacian).save(path)

    def fill_the_disk(file, **arrays):
        file.write(b"partial")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fk.kernel_pca(xy[0]).save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_errors_name_the_path_that_was_given_and_a_read_only_file_is_kept(path, xy):
    model, before = fk.kernel_pca(xy[0]), path.read_bytes()
    with pytest.raises(FileNotFoundError, match=r"absent.+mine\.npz"):
        model.save(path.parent / "absent" / "mine.npz")
    path.chmod(0o400)
    with pytest.raises(PermissionError, match="read-only"):
        model.save(path)
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a FIFO")
def test_a_fifo_is_not_replaced(xy, tmp_path):
    os.mkfifo(fifo := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        fk.kernel_pca(xy[0]).save(fifo)
    assert fifo.is_fifo()


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_a_private_file_stays_private(path, xy):
    path.chmod(0o600)
    fk.kernel_pca(xy[0]).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
