"""What cannot fit is refused, and what is accepted stays within the `memory` option."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import finish, run, start

import fastkern as fk

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="uses ulimit -v and /proc"),
    pytest.mark.filterwarnings(r"ignore:The \d+ landmarks limit this fit"),
]

REFUSALS = {
    "fk.kernel_matrix(X, kernel=fk.Gaussian(1.0))": "8.0 TB.*kernel_matvec",
    "fk.kernel_matrix(X[:25_000], kernel=fk.Gaussian(1.0))": "5.0 GB.*kernel_matvec",
    "fk.nystrom_approx(X, landmarks=100_000)": "GB.*Use at most",
    "fk.krls(X, y, landmarks=100_000)": "GB.*Use at most",
    "fk.nystrom_approx(np.arange(10**6), categorical=[0])": "1,000,000 levels.*GB.*group its levels",
    "fk.Preprocessor.fit(np.arange(10**6), categorical=[0])": "1,000,000 levels.*GB.*group its levels",
    "fk.kernel_pca(X, 500)": "GB.*nystrom_approx",
}


def test_what_cannot_fit_is_refused_with_its_size_and_a_remedy(tmp_path):
    code = f"""
        X, y = data(10**6)
        for job in {list(REFUSALS)}:
            try:
                eval(job)
            except MemoryError as error:
                print(error)
    """
    limited = ["bash", "-c", 'ulimit -v 4000000 && exec "$@"', "bash"]
    messages = run(tmp_path, code, before=limited, OPENBLAS_NUM_THREADS=1, NUMBA_NUM_THREADS=2).splitlines()
    for message, expected in zip(messages, REFUSALS.values(), strict=True):
        assert re.search(expected, message), message


@pytest.mark.parametrize(
    ("n", "d", "landmarks", "clusters", "message"),
    [
        (700, 500, None, None, "effects of 500 terms needs .* MB.*fewer columns"),
        (1000, 700, 50, None, "effects of 700 terms needs .* MB.*fewer columns"),
        (36_000, 300, 300, 30, "cluster of 1,200 different rows, needs .* MB.*smaller clusters"),
    ],
)
def test_effects_that_cannot_fit_are_refused_and_the_model_is_kept(rng, n, d, landmarks, clusters, message):
    X = rng.normal(size=(n, d))
    fit = fk.krls(X, X[:, 0], kernel=fk.Gaussian(2.0 * d), penalty=1.0, landmarks=landmarks)
    with fk.options(memory=32 * 2**20), pytest.raises(MemoryError, match=message):
        fit.average_effects(cluster=clusters and np.arange(n) % clusters)
    assert fit.average_effects().estimate.argmax() == 0


def test_the_option_in_force_at_a_call_is_the_one_obeyed(rng):
    X, cluster = rng.normal(size=(1500, 10)), np.arange(1500) % 40
    fit = fk.krls(X, X[:, 0] + rng.normal(size=1500), kernel=fk.Gaussian(20.0), penalty=1.0)
    with fk.options(memory=6e6):  # too little for K
        found = fit.average_effects(cluster=cluster)
    expected = fit.average_effects(cluster=cluster)
    assert ("estimated" in found.method, "estimated" in expected.method) == (True, False)
    np.testing.assert_allclose(found.estimate, expected.estimate, atol=1e-6)
    np.testing.assert_allclose(found.std_error, expected.std_error, rtol=0.02)


# Rows, columns, the call, and how many values its result holds.
JOBS = [
    (3000, 3, "fk.kernel_matrix(X, kernel=K)", "n * n"),
    (70_000, 3, "fk.kernel_variance(X, kernel=K)", "0"),  # more than 2³¹ pairs
    (20_000, 100, "fk.kernel_matvec(X, X, kernel=K)", "n * d"),
    (3000, 10, "fk.kernel_variance(X, kernel=lambda A, B: np.abs(A[:, None] - B).sum(axis=2))", "0"),
    (40_000, 10, "fk.maxvar_bandwidth(X)", "0"),
    (30_000, 10, "fk.median_bandwidth(X)", "0"),
    (500_000, 20, "fk.maxvar_bandwidth(X, 100)", "0"),
    (500_000, 20, "fk.Preprocessor.fit(X, 'robust').transform(X)", "n * d"),
    (100_000, 10, "fk.nystrom_approx(X, 10, preprocess='standardize').reconstruct(X[:3000])", "n * 10"),
    (100_000, 10, "fk.nystrom_approx(X, 10, method='double', sampling='kmeans').project(X)", "n * 20"),
    (100_000, 10, "fk.nystrom_approx(X, 0.6, method='standard')", "n * 20"),
    (10_000, 784, "fk.nystrom_approx(X, 10)", "n * 10"),
    (12_000, 10, "fk.kernel_pca(X, 10).reconstruct(X[:200])", "n * (d + 20)"),
    (3500, 200, "fk.kernel_pca(X, 10)", "n * (d + 20)"),  # a part of K is stored
    (1400, 10, "fk.kernel_pca(X, 30)", "n * (d + 60)"),
    (900, 10, "fk.kernel_pca(X, 200)", "n * (d + 400)"),
    (800, 5, "(f := fk.krls(X, y)).summary(), f.predict_se(X)", "n * (2 * d + 5)"),
    (1250, 5, "fk.krls(X, y, penalty=0.1).summary()", "n * (2 * d + 5)"),
    (1380, 10, "(f := fk.krls(X, y)).summary(cluster=np.arange(n) % 40), f.predict_se(X)", "n * (2 * d + 5)"),
    (1250, 60, "fk.krls(X, y, penalty=0.1).summary()", "n * (2 * d + 5)"),
    (1750, 150, "fk.krls(X, y, penalty=0.1).summary()", "n * (2 * d + 5)"),
    (700, 300, "fk.krls(X, y, penalty=0.1).summary(cluster=np.arange(n) % 40)", "n * (2 * d + 5)"),
    (30_000, 20, "fk.krls(X, y, landmarks=600).summary(cluster=np.arange(n) % 30)", "n * (2 * d + 5)"),
    (8000, 5, "(f := fk.krls(X, y)).summary(cluster=np.arange(n) % 40), f.predict_se(X[:99])", "n * (2 * d + 5)"),
    (40_000, 5, "(f := fk.krls(X, y)).summary(), f.marginal_effects(), f.predict_se(X)", "n * (2 * d + 4)"),
    (30_000, 2, "fk.krls(X, y, kernel=fk.Gaussian(1e-3), penalty=0.1).summary()", "n * (2 * d + 5)"),
    (2000, 3, "fk.krls(X, y[:, None] + np.sin(np.outer(X[:, 2], range(300))), landmarks=300)", "4 * n * 300"),
    (3000, 2, "fk.krls(X, np.outer(y, range(1, 258)), kernel=K, penalty=1.0).predict(X)", "7 * n * 257"),
    (3_000_000, 2, "fk.krls(np.sign(X), y)", "n * (d + 3)"),
    (3000, 10, "fk.kernel_classifier(X, y.round()).predict_proba(X)", "n * (2 * d + 50)"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d", "call", "results"), JOBS, ids=[job[2] for job in JOBS])
def test_peak_memory_stays_within_the_option(n, d, call, results, tmp_path):
    code = f"""
        import warnings
        warnings.simplefilter("ignore", fk.FastkernWarning)
        answer()
        n, d = {n}, {d}
        (X, y), K = data(n, d), fk.Gaussian(2.0 * d)
        input(f"{{8 * {results}}}\\n")
        with fk.options(memory=32 * 2**20):
            {call}
        input("done\\n")
    """
    with start(tmp_path, code, NUMBA_NUM_THREADS=2, OPENBLAS_NUM_THREADS=2) as process:
        folder = Path(f"/proc/{process.pid}")

        def resident(field):
            return 1024 * int(re.search(rf"{field}:\s*(\d+)", (folder / "status").read_text())[1])

        result_bytes, before = int(process.stdout.readline()), resident("VmRSS")
        (folder / "clear_refs").write_text("5")  # forgets the earlier peak
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n", process.stderr.read()
        rise = resident("VmHWM") - before
        print(file=process.stdin, flush=True)
        finish(process)
    assert (rise - result_bytes) / 2**20 <= 32
