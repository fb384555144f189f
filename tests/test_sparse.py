"""Sparse rows stay sparse, and give the answers of dense ones."""

import tracemalloc

import naive
import numpy as np
import pytest
from cases import assert_close, table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import fastkern as fk


def rows(rng, n, width=300):
    X = rng.normal(size=(n, width)) * (rng.random((n, width)) < np.geomspace(0.9, 0.002, width) ** 1.5) / 3
    X[n // 2] = 0
    return X


@pytest.mark.parametrize("kernel", naive.KERNELS)
@pytest.mark.parametrize(("n", "m"), [(1, 3), (17, None), (300, 129), (700, None)])
def test_reductions_match_the_dense_twin(rng, kernel, n, m):
    X, Y, V = rows(rng, n), m and rows(rng, m), rng.normal(size=(m or n, 3))
    K = naive.kernel_matrix(kernel, X, Y)
    for others in [None] if m is None else [Y, sparse.csr_array(Y)]:
        assert_allclose(fk.kernel_matrix(sparse.csr_array(X), others, kernel=kernel), K, rtol=1e-11, atol=1e-12)
        assert_close(fk.kernel_matvec(sparse.csr_array(X), V, others, kernel=kernel), K @ V, 1e-10)


@pytest.mark.parametrize("kernel", [fk.Matern(1.0, 0.5), fk.Laplacian(1.0), fk.Gaussian(1e-20)])
def test_duplicate_rows_are_at_distance_zero_exactly(rng, kernel):
    X = sparse.csr_array(np.tile(rows(rng, 150) * 1e3, (2, 1)))
    assert_array_equal(fk.kernel_matrix(X, kernel=kernel).diagonal(150), 1)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_every_format_gives_the_dense_models(rng, kind, form):
    X = rows(rng, 120)
    y, stored = X[:, 0] + X[:, 1] + rng.normal(0, 0.1, 120), kind(X).asformat(form)

    def results(data):
        fits = [fk.krls(data, y, preprocess="none", landmarks=landmarks) for landmarks in (None, np.arange(110))]
        found = [fk.maxvar_bandwidth(data).bandwidth, fk.median_bandwidth(data, kernel=fk.Laplacian())]
        found += [fk.kernel_pca(data).project(X), fk.nystrom_approx(data, kernel=fk.Cosine()).reconstruct(data)[:, :5]]
        return found + [fit.predict(data) for fit in fits] + [fits[0].average_effects(False, terms="x0").std_error]

    for found, expected in zip(results(stored), results(X), strict=True):
        assert_close(found, expected, 1e-5)


def test_one_row_of_a_sparse_array_is_a_row(rng):
    X = sparse.csr_array(rows(rng, 60))
    model = fk.kernel_pca(X)
    assert_allclose(model.project(X[3]), model.scores[3:4], atol=1e-12)


def test_unsorted_and_repeated_indices_are_added_up_and_damaged_ones_refused():
    X = sparse.csr_array(([1.0, 2.0, 3.0, 4.0], [90, 5, 90, 5], [0, 3, 4]), shape=(2, 100))
    assert_array_equal(fk.kernel_matrix(X, kernel=fk.Linear()), [[20, 8], [8, 16]])
    assert X.indices.tolist() == [90, 5, 90, 5]
    X.indices[0] = 100
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        fk.kernel_matrix(X, kernel=fk.Linear())


def test_memory_and_files_follow_the_stored_values_not_the_columns(rng, tmp_path):
    narrow = sparse.csr_array(rows(rng, 400))
    X = sparse.csr_array((narrow.data, narrow.indices.astype(np.int64) * 10**6, narrow.indptr), shape=(400, 3 * 10**8))
    y = narrow[:, [0]].toarray()[:, 0] + rng.normal(0, 0.1, 400)
    tracemalloc.start()
    fit, model = fk.krls(X, y, preprocess="none", kernel=fk.Gaussian("maxvar")), fk.nystrom_approx(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6
    assert_allclose(model.scores, fk.nystrom_approx(narrow).scores, atol=1e-9)
    fit.save(path := tmp_path / "model.npz")
    assert path.stat().st_size < 3 * 16 * X.nnz
    assert_array_equal(fk.load(path).predict(X), fit.predict(X))


def test_titles_of_artworks():
    works = table("modeldata", "tate_text").head(1200)
    X = TfidfVectorizer().fit_transform(works.title + " " + works.medium.fillna(""))
    for kernel in (fk.Cosine(), fk.Gaussian(2.0)):
        expected = naive.pca(naive.kernel_matrix(kernel, X.toarray()) if kernel == fk.Cosine() else gaussian(X), 5)[0]
        assert_allclose(fk.kernel_pca(X, 5, kernel=kernel).eigenvalues, expected, rtol=1e-8)


def gaussian(unit_rows):
    return np.exp((unit_rows @ unit_rows.T).toarray() - 1)
