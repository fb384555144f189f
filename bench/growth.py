"""A picture of time and peak memory against the number of rows."""

from functools import partial

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter, NullFormatter, ScalarFormatter

import fastkern as fk
from bench import data, measure, peers
from bench.compare import Case, captures, close, race
from bench.report import OUTPUT

EXACT, LINEAR = (1000, 3000, 7000, 15_000, 50_000), (3000, 10_000, 30_000, 100_000, 300_000)
LARGEST_STORED = 15_000


def exact_pca(X, y, kernel):
    check = close(1e-8, lambda model: model.eigenvalues, lambda model: model.eigenvalues_)
    rivals = peers.kernel_pcas(kernel, X, 10, ["arpack"] * (len(X) <= LARGEST_STORED))
    return Case("Exact kernel PCA", partial(fk.kernel_pca, X, 10, kernel=kernel), rivals, check)


def exact_regression(X, y, kernel):
    ours = partial(fk.krls, X, y, kernel=kernel, penalty=0.5, method="exact", preprocess="none", center=False)
    rivals = peers.kernel_ridge(X, y, kernel, 0.5)
    check = close(1e-6, *[lambda model: model.predict(X[:200])] * 2)
    return Case("Exact regression", ours, rivals if len(X) <= LARGEST_STORED else {}, check)


def landmark_pca(X, y, kernel):
    ours = partial(fk.nystrom_approx, X, 10, kernel=kernel, landmarks=1000)
    rivals = {"Nystroem + PCA": lambda: peers.nystroem_pca(kernel, 1000, 10).fit_transform(X)}
    return Case("Kernel PCA, 1,000 landmarks", ours, rivals, captures(0.999))


def draw(cases, time_axes, memory_axes):
    points = {"fastkern": [], "scikit-learn": []}
    for n, case in cases:
        if case.peers:
            outcome = race(case)
            assert outcome.right, outcome.remark
            points["scikit-learn"].append((n, outcome.peer_seconds, measure.peak_rise(case.peers[outcome.peer]) / 1e6))
        seconds = outcome.seconds if case.peers else measure.best(case.ours)[0]
        points["fastkern"].append((n, seconds, measure.peak_rise(case.ours) / 1e6))
    time_axes.set_title(case.name)
    for label, found in points.items():
        sizes, seconds, megabytes = zip(*found, strict=True)
        time_axes.loglog(sizes, seconds, "o-", label=label)
        memory_axes.loglog(sizes, megabytes, "o-")
    memory_axes.set_xlabel("Rows")
    memory_axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    memory_axes.yaxis.set_major_formatter(ScalarFormatter())


def run(only):
    X, y = data.flights()
    kernel = fk.Gaussian(data.bandwidth(X))
    figure, axes = plt.subplots(2, 3, figsize=(11, 5.5), sharex="col", sharey="row", layout="constrained")
    for (job, sizes), column in zip(
        [(exact_pca, EXACT), (exact_regression, EXACT), (landmark_pca, LINEAR)], axes.T, strict=True
    ):
        draw(((n, job(X[:n], y[:n], kernel)) for n in sizes), *column)
    axes[0, 0].set_ylabel("Seconds")
    axes[1, 0].set_ylabel("Peak memory, MB")
    axes[0, 0].legend(loc="upper left")
    OUTPUT.mkdir(exist_ok=True)
    figure.savefig(OUTPUT / "growth.png", dpi=90)
    return (
        f"The {X.shape[1]} numeric columns of flights, with a given bandwidth, 10 components or a penalty of 0.5,\n"
        f"and the default `memory`. scikit-learn's exact fits stop at {LARGEST_STORED:,} rows."
    )
