import io
import json
import os
import zipfile
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastkern as fk
from fastkern.storage import FORMAT

SAVED = Path(__file__).parent / "saved"
MODELS = {
    "nystrom_approx": lambda X, y: fk.nystrom_approx(X, 3, landmarks=20, preprocess="standardize").truncate(2),
    "kernel_pca": lambda X, y: fk.kernel_pca(X, kernel=fk.Matern(nu=2.5), preprocess="robust"),
    "linear_pca": lambda X, y: fk.kernel_pca(X, kernel=fk.Linear()),
    "krls_exact": lambda X, y: fk.krls(X, y, weights=1 + np.arange(len(y)) % 3),
    "krls_nystrom": lambda X, y: fk.krls(X, np.column_stack([y, y * y]), kernel=fk.Polynomial(2), landmarks=12),
}


@pytest.fixture
def table():
    return pd.read_csv(SAVED / "table.csv")


def outputs(model, X):
    if isinstance(model, fk.BiProjector):
        rebuilt = model.preprocessor.transform(model.reconstruct(X))
        found = [model.scores, model.project(X), rebuilt, model.explained_variance_ratio, model.landmarks]
    else:
        effects = model.average_effects()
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
    model = MODELS[name](table.drop(columns="y"), table.y)
    model.save(tmp_path / "model")
    loaded = fk.load(tmp_path / "model")
    assert_array_equal(outputs(loaded, table), outputs(model, table))
    assert repr(loaded) == repr(model)
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("penalty", ["loo", 0.1])
def test_an_iterative_fit_keeps_its_bits_and_is_saved_in_linear_space(penalty, rng, tmp_path):
    X = rng.normal(size=(1500, 4))
    with fk.options(memory=12e6):
        fit = fk.krls(X, np.sin(2 * X[:, 0]) + rng.normal(0, 0.2, 1500), penalty=penalty)
    fit.save(path := tmp_path / "model.npz")
    assert_array_equal(outputs(fk.load(path), X[:4]), outputs(fit, X[:4]))
    assert path.stat().st_size < 5 * X.nbytes


@pytest.mark.parametrize("name", MODELS)
def test_files_of_format_1_still_open(name, table):
    found = outputs(fk.load(SAVED / "format_1" / f"{name}.npz"), table[:5])
    assert_allclose(found, np.load(SAVED / "format_1" / f"{name}.outputs.npy"), rtol=1e-6, atol=1e-7)


def test_every_truncation_is_a_clear_error(path):
    content = path.read_bytes()
    for size in [*range(0, len(content), 499), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            fk.load(path)


def test_a_flipped_bit_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[400] ^= 1
    path.write_bytes(content)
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
    rewrite(path, "a0.npy", lambda _: stream.getvalue())
    with pytest.raises(ValueError, match=r"declares an array of 8\.0 TB"):
        fk.load(path)


@pytest.mark.parametrize(
    ("values", "cause"), [(np.zeros((2, 2)), "do not fit together"), (np.array([{}], dtype=object), "allow_pickle")]
)
def test_wrong_arrays_are_refused(path, values, cause):
    rewrite(path, "a1.npy", lambda _: npy(values))
    with pytest.raises(ValueError, match=cause):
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


def test_a_private_file_stays_private(path, xy):
    path.chmod(0o600)
    fk.kernel_pca(xy[0]).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
