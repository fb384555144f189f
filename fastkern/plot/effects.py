"""Pictures of effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastkern import arguments
from fastkern.arrays import Array, VectorLike
from fastkern.plot.axes import MOST_IN_LEGEND, PLAIN, add_legend, add_rug, as_text, label_rows, new_axes, of_target
from fastkern.regression.model import KernelRegression
from fastkern.regression.report import AverageEffects

_MIXED_UNITS = 15.0  # how many times wider one term's range must be than another's


def _reaches(ranges: list[Array]) -> Array | None:
    """Each term's largest size, if those differ too much to share an axis."""
    reaches = np.array([np.nanmax(np.abs(values), initial=0.0) for values in ranges])
    shown = reaches[reaches > 0]
    return np.where(reaches > 0, reaches, 1.0) if len(shown) and shown.max() > _MIXED_UNITS * shown.min() else None


def _finish_rows(ax: Axes, names: Sequence[str], title: str, rescaled: bool) -> None:
    ax.axvline(0, color="0.6", linewidth=1, zorder=0)
    label_rows(ax, names)
    if rescaled:
        ax.set_xticks([0], ["0"])
    ax.set_xlabel(title + ("\n(each term on a scale of its own)" if rescaled else ""))


def _figure(value: float) -> str:
    """Three digits, without an exponent below a million."""
    return f"{float(f'{value:.3g}'):,g}"


def _write_beside(ax: Axes, place: float, text: str, colour: str = "black") -> None:
    style: dict[str, Any] = {"va": "center", "fontsize": "small", "color": colour}
    ax.annotate(
        text, (1, place), xytext=(6, 0), xycoords=("axes fraction", "data"), textcoords="offset points", **style
    )


def average_effects(
    effects: AverageEffects | KernelRegression,
    terms: str | Sequence[str] | None = None,
    *,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each average effect with its interval, and its figures beside it. Groups get a colour each.

    Terms whose sizes differ too much to share an axis are each drawn to a scale of their own.

    Parameters
    ----------
    effects : AverageEffects or KernelRegression
        Pass the result of `average_effects(by=...)` to compare groups.
    terms : str or list of str, optional
        By default all.
    target : int
        Which column of y.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> x = np.linspace(0, 6, 100)
    >>> average_effects(krls(x, np.random.default_rng(0).normal(x))).get_xlabel()
    'Average effect, with 95% interval'
    """
    if isinstance(effects, KernelRegression):
        effects = effects.average_effects(terms=terms)
        terms = None
    known = list(dict.fromkeys(effects.terms))
    wanted = known if terms is None else [terms] if isinstance(terms, str) else terms
    shown = [arguments.choice(term, "terms", known) for term in wanted]
    groups = list(dict.fromkeys(effects.groups or [None]))
    columns = [of_target(values, target) for values in (effects.estimate, effects.conf_low, effects.conf_high)]
    figures = np.reshape(columns, (3, len(groups), len(known)))[:, :, [known.index(term) for term in shown]]
    if len(shown) == 1 and effects.groups is not None:  # the groups get the rows
        ax = _draw_intervals(ax, figures.swapaxes(1, 2), None, [None])
        ax.set_title(shown[0], **PLAIN)
        _finish_rows(ax, [as_text(group) for group in groups], _title(effects), False)
        return ax
    reaches = _reaches(list(figures.T))
    ax = _draw_intervals(ax, figures, reaches, groups)
    _finish_rows(ax, shown, _title(effects), reaches is not None)
    return ax


def _title(effects: AverageEffects) -> str:
    return f"Average effect, with {100 * effects.level:g}% interval"


def _draw_intervals(ax: Axes | None, figures: Array, reaches: Array | None, groups: list[object]) -> Axes:
    """`figures` is (estimate, low, high) × groups × rows."""
    count = len(groups)
    if count > MOST_IN_LEGEND:
        raise ValueError(
            f"There are {count} groups, and at most {MOST_IN_LEGEND} fit beside each other. Plot one term."
        )
    rows = figures.shape[2]
    ax = new_axes(ax, rows * max(1, 0.85 * count), width=8)
    handles = []
    for index in range(count):
        estimate, low, high = figures[:, index] / (1.0 if reaches is None else reaches)
        places = np.arange(rows) + 0.85 * (index - (count - 1) / 2) / count
        errors = [estimate - low, high - estimate]
        handles.append(ax.errorbar(estimate, places, xerr=errors, fmt="o", markersize=4, color=f"C{index}")[0])
        for place, (value, first, last) in zip(places, figures[:, index].T, strict=True):
            interval = "(no error)" if np.isnan(first) else f"[{_figure(first)}, {_figure(last)}]"
            _write_beside(ax, place, f"{_figure(value)} {interval}", f"C{index}" if count > 1 else "black")
    for row in range(1, rows, 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=-1)
    if count > 1:
        add_legend(ax, handles, groups, "", loc="lower left", bbox_to_anchor=(0, 1), ncols=min(count, 4))
    return ax


def effects_along(
    fit: KernelRegression,
    term: str,
    moderator: str | VectorLike,
    *,
    bins: int = 6,
    level: float = 0.95,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """How a term's effect changes along a numeric moderator: its average, with an interval, in bins of equal size.

    Parameters
    ----------
    fit : KernelRegression
    term : str
        One of `fit.terms`.
    moderator : str or array of shape (n,)
        The name of a column of X, or a number for each fitted row.
    bins : int
    level : float
        Of the intervals.
    target : int
        Which column of y.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> effects_along(krls(X[:, :2], X[:, 0] * X[:, 1] + X[:, 2]), "x0", "x1").get_xlabel()
    'x1'
    """
    arguments.choice(term, "term", fit.terms)
    values = np.asarray(fit.column(moderator) if isinstance(moderator, str) else moderator)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ValueError("moderator must be numeric, with no gaps. For labels, plot fit.average_effects(by=...).")
    values = values.astype(np.float64)
    edges = np.quantile(values, np.arange(1, arguments.whole(bins, "bins")) / bins, method="lower")
    labels = np.searchsorted(np.unique(edges), values)
    effects = fit.average_effects(level=level, terms=term, by=labels)
    places = [np.median(values[labels == label]) for label in effects.groups or ()]
    estimate, low, high = (of_target(part, target) for part in (effects.estimate, effects.conf_low, effects.conf_high))

    ax = new_axes(ax)
    ax.axhline(0, color="0.6", linewidth=1, zorder=0)
    ax.errorbar(places, estimate, yerr=[estimate - low, high - estimate], fmt="o-", capsize=3)
    margin = 0.15 * (places[-1] - places[0])
    add_rug(ax, values, places[0] - margin, places[-1] + margin)
    ax.set_xlabel(moderator if isinstance(moderator, str) else str(getattr(moderator, "name", "") or ""), **PLAIN)
    ax.set_ylabel(f"Average effect of {term}, with {100 * level:g}% interval", **PLAIN)
    return ax


def marginal_effects(
    fit: KernelRegression, terms: str | Sequence[str] | None = None, *, target: int = 0, ax: Axes | None = None
) -> Axes:
    """The spread of the pointwise effects: quantiles for several terms, or a histogram for one.

    They are shrunk toward zero, so they show how an effect varies, and `average_effects` how large it is.

    Parameters
    ----------
    fit : KernelRegression
    terms : str or list of str, optional
        By default all.
    target : int
        Which column of y.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> x = np.linspace(0, 6, 100)
    >>> marginal_effects(krls(x, np.sin(x), penalty=0.1)).get_ylabel()
    'Rows'
    """
    effects = {term: of_target(values, target) for term, values in fit.marginal_effects(terms=terms).items()}
    shrunk = "shrunk toward zero by the penalty"
    if len(effects) == 1:
        [(term, values)] = effects.items()
        ax = new_axes(ax)
        varies = np.ptp(values) > 1e-9 * np.abs(values).max()
        ax.hist(values, bins=50 if varies else [values[0] - 0.5, values[0] + 0.5])
        ax.set_xlabel(f"Pointwise effect of {term}, {shrunk}", **PLAIN)
        ax.set_ylabel("Rows")
        return ax
    ax = new_axes(ax, len(effects), width=8)
    quantiles = np.array([np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95]) for values in effects.values()])
    reaches = _reaches(list(quantiles))
    places = range(len(effects))
    low, first, median, third, high = quantiles.T / (1.0 if reaches is None else reaches)
    ax.hlines(places, low, high, linewidth=1, label="5% to 95%")
    ax.hlines(places, first, third, linewidth=6, label="25% to 75%")
    ax.plot(median, places, "|", color="C1", markersize=11, markeredgewidth=2, label="median")
    for place in places:
        _write_beside(ax, place, f"{_figure(quantiles[place, 0])} to {_figure(quantiles[place, 4])}")
    _finish_rows(ax, list(effects), f"Pointwise effect, {shrunk}", reaches is not None)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax
