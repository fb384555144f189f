"""The headline jobs, each against the speed and memory that the project aims for."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import NamedTuple

import numpy as np

import fastkern as fk
from bench import data, hard_cases, measure, peers
from bench.compare import Case, captures, close, predicts, race, wanted
from bench.report import duration, megabytes, table, times, verdict

DEFAULT_MEMORY = 512 * 2**20


class Target(NamedTuple):
    case: Case
    ratio: float
    memory_share: float | None = None  # of the peer's peak; the `memory` option is set to it


def bandwidth_targets():
    X = data.normal(4000, 10)
    peer = {"pdist + Brent": partial(peers.brent_bandwidth, X)}
    check = close(1e-4, lambda selection: selection.bandwidth)
    yield Target(Case("maxvar_bandwidth, 4,000 × 10", partial(fk.maxvar_bandwidth, X), peer, check), 100)
    for d in (2, 10, 50):
        X = data.normal(20_000, d)
        peer = {
            "one kernel_variance": partial(fk.kernel_variance, X, kernel=fk.Gaussian(fk.maxvar_bandwidth(X).bandwidth))
        }
        check = close(1e-9, lambda selection: selection.variance)
        yield Target(Case(f"maxvar_bandwidth, 20,000 × {d}", partial(fk.maxvar_bandwidth, X), peer, check), 1 / 1.25)


def product_targets():
    for d in (3, 10, 50, 784):
        X, Y, v, kernel = (
            data.normal(10_000, d),
            data.normal(10_000, d, 1),
            data.normal(10_000, 1)[:, 0],
            fk.Gaussian(2 * d),
        )
        ours = partial(fk.kernel_matvec, X, v, kernel=kernel)
        name = f"kernel_matvec, 10,000 × 10,000, d = {d}"
        yield Target(
            Case(name, partial(ours, Y), peers.matvecs(kernel, X, Y, v, keops=d < 100), close(1e-10)),
            3.5 if d == 10 else 3 if d < 300 else 1.4,
        )
        yield Target(Case(f"{name}, Y=None", ours, {"Y=X": partial(ours, X)}, close(1e-10)), 1.7)


def pca_targets(name, X):
    kernel, rows = fk.Gaussian(data.bandwidth(X)), X[:100_000]
    pipeline = {"Nystroem + PCA": lambda: peers.nystroem_pca(kernel, 1000, 10).fit_transform(rows)}
    fit = partial(fk.nystrom_approx, rows, 10, kernel=kernel, landmarks=1000)
    size = f"{len(rows):,} {name}"
    yield Target(Case(f"nystrom_approx, {size}", fit, pipeline, captures(0.9999)), 4, 0.1)
    yield Target(Case(f"nystrom_approx, double, {size}", partial(fit, method="double"), pipeline, captures(0.999)), 8)
    exact = partial(fk.kernel_pca, X[:15_000], 10, kernel=kernel)
    solvers = peers.kernel_pcas(kernel, X[:15_000], 10, ["arpack", "randomized"])
    check = close(1e-8, lambda model: model.eigenvalues, lambda model: model.eigenvalues_)
    yield Target(Case(f"kernel_pca, 15,000 {name}", exact, solvers, check), 10, 0.1)
    theirs = peers.nystroem_pca(kernel, 1000, 10).fit(rows)
    ours = fit(landmarks=theirs[0].component_indices_)
    for label, new, ratio in ((size, rows, 10), (f"one row of {name}", rows[:1], 3)):
        peer = {"the pipeline's transform": partial(theirs.transform, new)}
        yield Target(Case(f"project, {label}", partial(ours.project, new), peer, close(1e-4, np.abs, np.abs)), ratio)


def regression_targets(name, X, y):
    rows, values, held_out = X[:15_000], y[:15_000], (X[-20_000:], y[-20_000:])
    choosing = partial(fk.krls, rows, values, method="exact", preprocess="none", center=False)
    chosen = choosing()  # the given penalty is the best one, which is as hard as a sensible one gets
    peer = peers.kernel_ridge(rows, values, chosen.kernel, chosen.penalty)
    check = close(1e-6, *[lambda model: model.predict(held_out[0][:2000])] * 2)
    given = partial(choosing, kernel=chosen.kernel, penalty=chosen.penalty)
    yield Target(Case(f"krls, given penalty, 15,000 {name}", given, peer, check), 10, 0.1)
    yield Target(Case(f"krls, choosing bandwidth and penalty, 15,000 {name}", choosing, peer, check), 2)


def summary_target(name, target):
    X, y = data.frame("AER", name, target)
    fit = fk.krls(X, y, method="exact")
    rows, values = fit.preprocessor.transform(X[:15_000]), y[:15_000] - y.mean()
    peer = peers.kernel_ridge(rows, values, fit.kernel, fit.penalty)

    def check(summary, theirs):
        same = fk.krls(rows, values, kernel=fit.kernel, penalty=fit.penalty, preprocess="none", center=False)
        close(1e-6)(same.predict(rows[:2000]), theirs.predict(rows[:2000]))
        # Both are judged on all the rows: on a few thousand, noise hides what more data gains.
        distinct, places = np.unique(fit.preprocessor.transform(X), axis=0, return_inverse=True)
        predicted = np.concatenate([theirs.predict(part) for part in np.array_split(distinct, 10)])[places] + y.mean()
        assert np.mean(fit.residuals**2) <= np.mean((predicted - y) ** 2), "the fit to all the rows is worse"
        assert np.array_equal(summary.effects.estimate, fit.average_effects().estimate)

    ours = lambda: fk.krls(X, y, method="exact").summary()  # noqa: E731
    yield Target(
        Case(
            f"krls and summary, all {len(y):,} rows of {name}",
            ours,
            {"KernelRidge on 15,000": peer["KernelRidge"]},
            check,
        ),
        3,
    )


def landmark_regression_target():
    X, y = data.flights()
    rows, values, kernel = X[:300_000], y[:300_000], fk.Gaussian(data.bandwidth(X))
    ours = partial(fk.krls, rows, values, kernel=kernel, penalty=0.01, landmarks=1000, preprocess="none", center=False)
    peer = {"Nystroem + Ridge": lambda: peers.nystroem_ridge(kernel, 1000, 0.01).fit(rows, values)}
    case = Case("krls, 1,000 landmarks, 300,000 flights", ours, peer, predicts(X[300_000:], y[300_000:]))
    yield Target(case, 2.5, 0.05)


def text_targets():
    X, y = data.documents(20_000, 50_000)
    yield Target(hard_cases.pca_case("TF-IDF, 20,000 × 50,000", X, 10, kernel="rbf", gamma=1.0), 2, 0.1)
    yield Target(
        hard_cases.ridge_case("TF-IDF, 15,000 × 50,000", X[:15_000], y[:15_000], kernel="rbf", gamma=1.0), 2, 0.1
    )
    yield Target(hard_cases.nystroem_case("TF-IDF, 20,000 × 50,000", X, gamma=1.0), 2)


GROUPS = {
    "maxvar_bandwidth": bandwidth_targets,
    "kernel_matvec": product_targets,
    "pca flights": lambda: pca_targets("flights", data.with_target(*data.flights())),
    "pca diamonds": lambda: pca_targets("diamonds", data.with_target(*data.diamonds())),
    "krls exact flights": lambda: regression_targets("flights", *data.flights()),
    "krls exact diamonds": lambda: regression_targets("diamonds", *data.diamonds()),
    "krls summary CPS1988": partial(summary_target, "CPS1988", "wage"),
    "krls summary Fertility": partial(summary_target, "Fertility", "work"),
    "krls landmarks": landmark_regression_target,
    "sparse text": text_targets,
}


def _row(target):
    case, ratio, share = target
    aim, memory, fits = times(ratio), "", True
    if share:
        theirs = min(map(measure.peak_rise, case.peers.values()))
        case = case._replace(ours=partial(measure.within, case.ours, memory=share * theirs))
        ours = measure.peak_rise(case.ours)
        aim, memory, fits = (
            f"{aim}, 1/{1 / share:.0f}",
            f"{megabytes(ours)} against {megabytes(theirs)}",
            ours <= share * theirs,
        )
    outcome = race(case)
    return [*outcome.cells(), memory, aim, verdict(fits and outcome.right and outcome.ratio >= ratio), outcome.remark]


def _beyond_the_peers():
    """Jobs whose K no peer could store, with the memory they may take and a check of the answer."""
    X, flights, (stones, prices) = (
        data.normal(100_000, 10),
        data.with_target(*data.flights())[:100_000],
        data.diamonds(),
    )

    def is_peak(selection):
        variances = [fk.kernel_variance(X, kernel=fk.Gaussian(selection.bandwidth * c)) for c in (0.99, 1, 1.01)]
        return np.argmax(variances) == 1 and np.isclose(variances[1], selection.variance, rtol=1e-9, atol=0)

    def is_eigenvector(model):
        image = peers.numpy_matvec(model.kernel, flights[:500], flights, model.components)
        return np.ptp(image - model.scores[:500] * model.sdev, axis=0).max() < 1e-8 * model.eigenvalues[0]

    def solves(fit):
        image = peers.numpy_matvec(fit.kernel, fit.landmarks[:500], fit.landmarks, fit.dual_coefficients)
        residual = prices[:500] - fit.mean - image - fit.penalty * fit.dual_coefficients[:500]
        return np.linalg.norm(residual) < 1e-7 * np.linalg.norm(prices[:500])

    yield "maxvar_bandwidth, 100,000 × 10", partial(fk.maxvar_bandwidth, X), 64e6, is_peak
    yield (
        "kernel_pca, 100,000 flights (K is 80 GB)",
        partial(fk.kernel_pca, flights, 10),
        DEFAULT_MEMORY,
        is_eigenvector,
    )
    yield (
        "krls, exact, choosing everything, 53,940 diamonds (K is 23 GB)",
        partial(fk.krls, stones, prices, method="exact"),
        DEFAULT_MEMORY,
        solves,
    )


def _start_up():
    code = (
        "import fastkern as fk, numpy as np; X = np.random.default_rng(0).normal(size=(200, 3)); fk.nystrom_approx(X)"
    )
    with tempfile.TemporaryDirectory() as cache:
        start = partial(
            subprocess.run, [sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache}
        )
        for label, limit in (("compiling", 5), ("once cached", 1.5)):
            seconds = measure.once(start)[0]
            yield [f"import and first fit, {label}", duration(seconds), "", f"{limit} s", verdict(seconds <= limit)]


def run(only):
    rows = [_row(target) for group, targets in GROUPS.items() if wanted(group, only) for target in targets()]
    alone = list(_start_up()) if wanted("start-up", only) else []
    for name, job, limit, is_right in _beyond_the_peers() if wanted("alone", only) else ():
        seconds, answer = measure.once(job)
        assert is_right(answer), name
        rise = measure.peak_rise(job)
        alone.append([name, duration(seconds), megabytes(rise), megabytes(limit), verdict(rise <= limit)])
    header = ["Job", "fastkern", "Fastest peer", "Its time", "Ratio", "Peak memory", "Aim", "", "Accuracy; other peers"]
    return f"{table(header, rows)}\n\n{table(['Job', 'Time', 'Peak memory', 'Limit', ''], alone)}"
