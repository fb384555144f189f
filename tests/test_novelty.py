from functools import partial

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastkern as fk

FITS = {"exact": fk.kernel_pca, "landmarks": partial(fk.nystrom_approx, landmarks=40)}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("kernel", [fk.Gaussian(5.0), fk.Linear(), fk.Polynomial(2, 0.3), naive.laplacian])
def test_q_and_t2_match_the_dense_twin(rng, kernel, center):
    X, new = rng.normal(size=(80, 4)) + 1, rng.normal(size=(9, 4)) * 2
    K, across = naive.kernel_matrix(kernel, X), naive.kernel_matrix(kernel, new, X)
    squares = naive.kernel_matrix(kernel, new).diagonal() + center * (K.mean() - 2 * across.mean(axis=1))
    for fit in (fk.kernel_pca, partial(fk.nystrom_approx, landmarks=range(80))):
        model = fit(X, 3, kernel=kernel, center=center)
        found, scores = model.novelty(new), model.project(new)
        assert_allclose(found.q, squares - np.sum(scores**2, axis=1), rtol=1e-7)
        assert_allclose(found.t2, np.sum(scores**2 * 79 / model.eigenvalues, axis=1))


@every_fit
@pytest.mark.parametrize(("n", "d", "runs"), [(50, 3, 20), (60, 200, 20), (400, 10, 4), (6000, 4, 1)])
def test_fresh_rows_are_flagged_as_often_as_the_level_says(rng, fit, n, d, runs):
    flagged = [fit(rng.normal(size=(n, d)), 8).novelty(rng.normal(size=(3000, d))).p_value < 0.05 for _ in range(runs)]
    assert 0.03 <= np.mean(flagged) <= 0.07


@every_fit
def test_far_outliers_rank_first_by_q(rng, fit):
    model = fit(rng.normal(size=(300, 3)), 6)
    usual, far = model.novelty(rng.normal(size=(200, 3))), model.novelty(rng.normal(size=(20, 3)) + 30)
    assert far.q.min() > np.quantile(usual.q, 0.98)
    assert far.p_value.max() < 0.02


def test_an_indefinite_kernel_has_no_novelty(xy):
    with pytest.warns(fk.FastkernWarning, match="indefinite"):
        model = fk.kernel_pca(xy[0], kernel=fk.Sigmoid())
    with pytest.raises(ValueError, match="positive semi-definite"):
        model.novelty(xy[0])
