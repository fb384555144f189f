"""What the plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from fastkern.arrays import Array, RowArray

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names are text, not TeX
MOST_IN_LEGEND = 20
_ROW_INCHES = 0.22


def new_axes(ax: Axes | None, rows: float = 0, width: float = 6.4) -> Axes:
    """The given axes, or a new figure that is tall enough for so many labelled rows."""
    if ax is not None:
        return ax
    height = max(2.4, 1.2 + _ROW_INCHES * rows) if rows else 4.8
    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def of_target(values: RowArray, target: int) -> Array:
    columns = np.asarray(values).reshape(len(values), -1)
    if not 0 <= target < columns.shape[1]:
        raise ValueError(f"target must be a position below {columns.shape[1]}, not {target}")
    return columns[:, target]


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """One name for each row, from the top."""
    ax.set_yticks(range(len(names)), names, **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)


def as_text(value: Any) -> str:
    return "missing" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[Any], title: str, **place: Any) -> None:
    legend = ax.legend(handles, ["?"] * len(labels), title=title, frameon=False, **place)
    legend.get_title().set(**PLAIN)
    for text, label in zip(legend.get_texts(), labels, strict=True):  # matplotlib hides labels that start with "_"
        text.set(text=as_text(label), **PLAIN)


def usual_range(sample: Array) -> tuple[float, float]:
    """The range of the values that are not far beyond the middle 96% of them."""
    low, high = (
        np.quantile(sample, [0.02, 0.98], method="nearest") if len(sample) > 30 else np.quantile(sample, [0.2, 0.8])
    )
    inside = sample[np.abs(sample - (low + high) / 2) <= (1 if len(sample) > 30 else 3) * (high - low)]
    inside = inside if np.ptp(inside) else sample
    return float(inside.min()), float(inside.max())


def add_rug(ax: Axes, sample: Array, low: float, high: float) -> None:
    inside = np.sort(sample[(low <= sample) & (sample <= high)])
    marks = inside[:: -(-len(inside) // 500)]
    ax.plot(marks, np.full(len(marks), 0.015), "|", color="0.2", alpha=0.3, transform=ax.get_xaxis_transform())
