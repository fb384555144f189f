"""Pictures of a fit: its bandwidth, its predictions, and the columns that it uses."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from fastkern import arguments
from fastkern.bandwidth.selection import BandwidthSelection
from fastkern.linalg.student import critical_value
from fastkern.plot.axes import (
    MOST_IN_LEGEND,
    PLAIN,
    add_legend,
    add_rug,
    as_text,
    label_rows,
    new_axes,
    of_target,
    usual_range,
)
from fastkern.regression.classifier import KernelClassification
from fastkern.regression.model import KernelRegression


def variance_curve(selection: BandwidthSelection, *, ax: Axes | None = None) -> Axes:
    """The variance of K against the bandwidth, with its peaks and the chosen bandwidth.

    Parameters
    ----------
    selection : BandwidthSelection
        From `maxvar_bandwidth`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> variance_curve(maxvar_bandwidth([0.0, 1.0, 3.0])).get_xlabel()
    'Bandwidth'
    """
    ax = new_axes(ax)
    marked = np.append(selection.peaks, selection.bandwidth)
    bandwidths = np.geomspace(marked.min() / 300, marked.max() * 300, 400)
    ax.semilogx(bandwidths, selection.variance_at(bandwidths))
    ax.plot(selection.peaks, selection.variance_at(selection.peaks), "o", color="C1", label="peaks")
    ax.axvline(selection.bandwidth, color="C1", linestyle="--", linewidth=1, label=f"chosen: {selection.bandwidth:.4g}")
    ax.set(xlabel="Bandwidth", ylabel="Variance of K", ylim=(0, None))
    ax.legend()
    return ax


def relevance(fit: KernelRegression | KernelClassification, *, most: int = 30, ax: Axes | None = None) -> Axes:
    """Each column's share of the fit's mean squared gradient, largest first.

    Parameters
    ----------
    fit : KernelRegression or KernelClassification
    most : int
        How many columns to show. The others share one bar.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> relevance(krls(X, X[:, 1], penalty=0.1)).get_yticklabels()[0].get_text()
    'x1'
    """
    ranked = sorted(fit.relevance.items(), key=lambda item: -item[1])
    if len(ranked) > arguments.whole(most, "most") + 1:
        ranked[most:] = [(f"{len(ranked) - most:,} other columns", sum(share for _, share in ranked[most:]))]
    ax = new_axes(ax, len(ranked))
    bars = ax.barh(range(len(ranked)), [share for _, share in ranked])
    ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small")
    label_rows(ax, [name for name, _ in ranked])
    ax.xaxis.set_major_formatter(PercentFormatter(1.0))
    ax.margins(x=0.12)
    ax.set_xlabel("Share of the mean squared gradient")
    return ax


def _curves(fit: KernelRegression, by: str | int) -> tuple[Any, ...]:
    """A column's levels, or three of its quantiles."""
    levels, sample = fit.column_values(by)
    if sample is not None:
        return tuple(np.unique(np.quantile(sample, [0.1, 0.5, 0.9], method="nearest")).tolist())
    assert levels is not None
    if len(levels) > MOST_IN_LEGEND:
        raise ValueError(f"by has {len(levels)} levels, and at most {MOST_IN_LEGEND} curves can be told apart")
    return levels


def prediction(
    fit: KernelRegression,
    column: str | int,
    *,
    by: str | int | None = None,
    kind: str = "posterior",
    level: float = 0.95,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """f along one column, with the others at `fit.typical_row()`, and its band. A rug shows where the rows lie.

    Parameters
    ----------
    fit : KernelRegression
    column : str or int
        A name or a position. Values far beyond its others are left out of the range.
    by : str or int, optional
        Another column. There is a curve for each of its levels, or for its 10%, 50% and 90% quantiles.
    kind : {"posterior", "sampling"}
        As in `KernelRegression.predict_se`.
    level : float
        Of the band.
    target : int
        Which column of y.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> x = np.linspace(0, 6, 100)
    >>> prediction(krls(x, np.sin(x), penalty=0.1), 0).get_xlabel()
    'x0'
    """
    fitted = fit.preprocessor
    position = fitted.position(column)
    if by is not None and fitted.position(by) == position:
        raise ValueError("by must be another column than the one that is plotted")
    levels, sample = fit.column_values(position)
    values = np.array(levels, dtype=object) if sample is None else np.linspace(*usual_range(sample), 64)
    rows = np.tile(fit.typical_row(), (len(values), 1))
    rows[:, position] = values
    critical = critical_value(arguments.share(level, "level"), max(1.0, fit.fitted.shape[0] - fit.effective_df))
    curves = (None,) if by is None else _curves(fit, by)

    ax = new_axes(ax)
    handles: list[Artist] = []
    for index, curve in enumerate(curves):
        if by is not None:
            rows[:, fitted.position(by)] = curve
        mean = of_target(fit.predict(rows), target)
        margin = critical * of_target(fit.predict_se(rows, kind), target)
        if sample is None:
            places = np.arange(len(values)) + 0.5 * (index - (len(curves) - 1) / 2) / len(curves)
            handles.append(ax.errorbar(places, mean, yerr=margin, fmt="o", capsize=3)[0])
        else:
            handles += ax.plot(values, mean)
            ax.fill_between(values, mean - margin, mean + margin, alpha=0.2, linewidth=0)
    if sample is None:
        rotation = 90 if sum(len(as_text(value)) + 2 for value in values) > 60 else 0
        ax.set_xticks(range(len(values)), [as_text(value) for value in values], rotation=rotation, **PLAIN)
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        add_rug(ax, sample, values[0], values[-1])
    if by is not None:
        add_legend(ax, handles, curves, fitted.name(fitted.position(by)))
    ax.set_xlabel(fitted.name(position), **PLAIN)
    ax.set_ylabel(f"Predicted {fit.targets[target]}, with {100 * level:g}% band", **PLAIN)
    return ax
