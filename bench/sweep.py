"""Every public function and method beside its fastest peer: a table by kind of job, and a CSV of them all."""

import csv
from statistics import geometric_mean

from bench import dense_cases, hard_cases
from bench.compare import race, wanted
from bench.report import OUTPUT, duration, table, times

QUICK = 0.05  # seconds; a job that takes the peer less counts by its gap, not by its ratio
TIE = 0.005
KINDS = {
    "Matrices, products and variances": dense_cases.reductions,
    "Bandwidths": dense_cases.bandwidths,
    "Preprocessing": dense_cases.preprocessing,
    "Kernel PCA": dense_cases.pca,
    "Projecting and reconstructing": dense_cases.projectors,
    "Regression": dense_cases.regression,
    "Predictions, effects and files": dense_cases.regression_methods,
    "scikit-learn's namesakes": dense_cases.sklearn_estimators,
    "Data frames": dense_cases.frames,
    "Sparse text": hard_cases.sparse_rows,
    "float32 input": hard_cases.float32_rows,
    "Images, and other kernels": hard_cases.images_and_kernels,
    "Narrow kernels": hard_cases.narrow_kernels,
    "Noise-free y, and many targets": hard_cases.clean_y_and_many_targets,
    "Many levels": hard_cases.many_levels,
    "Novelty, intervals, groups and tuning": hard_cases.newer_calls,
}


def _is_loss(outcome):
    allowed = TIE if outcome.peer_seconds < QUICK else 0
    return not outcome.right or outcome.seconds > outcome.peer_seconds + allowed


def _summary(kind, outcomes):
    ratios = [outcome.ratio for outcome in outcomes if outcome.peer_seconds >= QUICK and outcome.right]
    gaps = [outcome.seconds - outcome.peer_seconds for outcome in outcomes if outcome.peer_seconds < QUICK]
    long = (
        [times(geometric_mean(ratios)), times(min(ratios)), sum(ratio >= 2 for ratio in ratios)] if ratios else [""] * 3
    )
    behind = duration(max(gaps)) if gaps and max(gaps) > 0 else "never" if gaps else ""
    return [kind, len(ratios), *long, len(gaps), behind]


def _write(found):
    OUTPUT.mkdir(exist_ok=True)
    with open(OUTPUT / "sweep.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["kind", "job", "seconds", "peer", "peer_seconds", "ratio", "answer_checks"])
        for kind, outcomes in found.items():
            for one in outcomes:
                numbers = [f"{value:.3g}" for value in (one.seconds, one.peer_seconds, one.ratio)]
                writer.writerow([kind, one.name, numbers[0], one.peer, *numbers[1:], one.right])


def run(only):
    """`only` picks kinds of job."""
    found = {kind: [race(case) for case in cases()] for kind, cases in KINDS.items() if wanted(kind, only)}
    _write(found)
    everything = [outcome for outcomes in found.values() for outcome in outcomes]
    rows = [_summary(*item) for item in (*found.items(), ("**All**", everything))]
    header = [
        "Kind",
        "Jobs of 50 ms or more",
        "Geometric mean",
        "Worst",
        "At least 2×",
        "Quicker jobs",
        "Behind by at most",
    ]
    losses = [outcome.cells() for outcome in sorted(filter(_is_loss, everything), key=lambda outcome: outcome.ratio)]
    header_of_losses = ["Every loss", "fastkern", "Fastest peer", "Its time", "Ratio"]
    return f"{table(header, rows)}\n\n{table(header_of_losses, losses) if losses else 'No job loses.'}"
