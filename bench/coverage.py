"""How often 95% intervals hold the true mean effect, and how often a result warns that its own may not."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import joblib
import numpy as np

import fastkern as fk
from bench import designs
from bench.compare import wanted
from bench.report import table, verdict


class Path(NamedTuple):
    rows: int
    runs: int
    settings: dict
    memory: float = 2**29


PATHS = {
    "dense": Path(300, 300, {}),
    "learned": Path(300, 100, {"kernel": fk.Matern("learned")}),
    "iterative": Path(2000, 60, {"method": "exact"}, 16e6),  # too little memory to store K
    "landmarks": Path(10_000, 60, {"landmarks": 200}),
}
FIELDS = ("conf_low", "conf_high", "notes")
ON_EVERY_PATH = (designs.heteroskedastic, designs.clustered_noise, designs.subgroups)


def _once(design: Callable, path: Path, seed: int):
    draw = design(np.random.default_rng(seed), path.rows)
    with fk.options(memory=path.memory, threads=1):
        effects = fk.krls(draw.X, draw.y, **path.settings, **draw.fitting).average_effects(**draw.averaging)
    parts = [effects] if effects.groups is None else [effects, effects.difference(True, False)]
    low, high, notes = (np.concatenate([getattr(part, name) for part in parts]) for name in FIELDS)
    return (low <= draw.truth) & (draw.truth <= high), notes != ""


def study(design, name):
    path = PATHS[name]
    found = np.array(joblib.Parallel(-1)(joblib.delayed(_once)(design, path, seed) for seed in range(path.runs)))
    covered, cautioned = found[:, 0].mean(axis=0), found[:, 1].mean()
    span = f"{covered.min():.1%} to {covered.max():.1%}" if len(covered) > 1 else f"{covered[0]:.1%}"
    row = [
        design.__doc__,
        name,
        span,
        f"{covered.mean():.1%}",
        f"{cautioned:.0%}",
        verdict(0.9 <= covered.mean() <= 0.98),
    ]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def run(only):
    os.environ["PYTHONWARNINGS"] = "ignore"  # for the workers
    cases = [(design, name) for name in ("dense", "learned") for design in designs.ALL]
    cases += [(design, name) for name in ("iterative", "landmarks") for design in ON_EVERY_PATH]
    rows = [study(design, name) for design, name in cases if wanted(f"{design.__name__} {name}", only)]
    sizes = "; ".join(f"{name}, {path.runs} runs of {path.rows:,} rows" for name, path in PATHS.items())
    header = ["Design", "Fit", "Least and most covered term", "Mean", "Has a note", "90% to 98%"]
    return f"The fits: {sizes}.\n\n{table(header, rows)}"
