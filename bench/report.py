"""Markdown for results."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from fastkern.engine.simd import LANES

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "build"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 99.5 else f"{ratio:.1f}×" if ratio >= 9.95 else f"{ratio:.2f}×"


def verdict(reached):
    return "met" if reached else "**missed**"


def setting():
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    packages = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scipy", "scikit-learn", "pykeops"))
    return (
        f"{processor}, {len(os.sched_getaffinity(0))} cores, {64 * LANES}-bit vectors; "
        f"{blas['internal_api']} {blas['version']} with its {blas.get('architecture')} kernels.\n"
        f"Python {platform.python_version()}, {packages}."
    )
