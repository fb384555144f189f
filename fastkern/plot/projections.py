"""Pictures of kernel PCA."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fastkern import arguments
from fastkern.arrays import Array, VectorLike
from fastkern.data.inputs import as_table
from fastkern.pca.novelty import Novelty
from fastkern.pca.projector import BiProjector
from fastkern.plot.axes import MOST_IN_LEGEND, PLAIN, add_legend, new_axes

_MOST_MARKERS = 20_000
_PIXELS = 240


def scores(
    model: BiProjector,
    labels: VectorLike | None = None,
    *,
    components: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Two components of the training rows. Beyond 20,000 rows the points become pixels, shaded by their number.

    Parameters
    ----------
    model : BiProjector
    labels : vector of shape (n,), optional
        A label or a number for each row, to colour it by.
    components : pair of int
        Counted from 0.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> scores(kernel_pca(X), X[:, 0] > 0).get_xlabel()[:11]
    'Component 1'
    """
    if len(components) != 2 or not all(0 <= k < model.ncomp for k in components):
        raise ValueError(f"components must be two positions below {model.ncomp}, the model's ncomp, not {components}")
    ax = new_axes(ax)
    x, y = np.asarray(model.scores[:, list(components)]).T
    colours = np.tile(to_rgb("C0"), (len(x), 1)) if labels is None else _colours(ax, labels, model)
    if len(x) <= _MOST_MARKERS:
        order = np.random.default_rng(0).permutation(len(x))  # so that no label lies on top of the rest
        ax.scatter(x[order], y[order], c=colours[order], s=_marker_size(len(x)), alpha=0.8, linewidths=0)
    else:
        _shade(ax, x, y, colours)
    ratios = model.explained_variance_ratio
    across, up = (f"Component {k + 1}" + ("" if ratios is None else f" ({ratios[k]:.0%})") for k in components)
    ax.set(xlabel=across, ylabel=up)
    return ax


def _marker_size(count: int) -> float:
    return float(np.clip(8000 / count, 2, 24))


def _colours(ax: Axes, labels: VectorLike, model: BiProjector) -> Array:
    """A colour for each row. Adds the legend or the colour bar."""
    table = as_table(labels, "labels", width=1)
    rows = model.shape[0]
    if len(table) not in (rows, rows + len(model.dropped)):
        raise ValueError(f"labels has {len(table)} rows, but the model has {rows}")
    kept = np.delete(np.arange(len(table)), model.dropped if len(table) > rows else [])
    values = table.take(kept)[:, 0]
    title = table.columns[0] if table.columns else ""
    distinct, codes = np.unique(values, return_inverse=True)
    if not table.labels and (len(distinct) > 10 or (distinct % 1).any()):
        scale = ScalarMappable(Normalize(*np.quantile(values, [0.005, 0.995])), "viridis")
        ax.figure.colorbar(scale, ax=ax).set_label(title, **PLAIN)
        return np.asarray(scale.to_rgba(values)[:, :3])
    palette = plt.get_cmap("tab10" if len(distinct) <= 10 else "tab20")(np.arange(len(distinct)) % 20)[:, :3]
    if len(distinct) <= MOST_IN_LEGEND:
        names = [table.labels[0].values[int(value)] if table.labels else int(value) for value in distinct]
        add_legend(
            ax, [Patch(color=colour) for colour in palette], names, title, loc="upper left", bbox_to_anchor=(1, 1)
        )
    return np.asarray(palette[codes])


def _shade(ax: Axes, x: Array, y: Array, colours: Array) -> None:
    def place(values: Array) -> np.ndarray:
        return np.asarray(np.minimum(((values - values.min()) / np.ptp(values) * _PIXELS).astype(int), _PIXELS - 1))

    pixels = place(y) * _PIXELS + place(x)
    counts = np.bincount(pixels, minlength=_PIXELS**2)
    means = [np.bincount(pixels, channel, _PIXELS**2) / np.maximum(counts, 1) for channel in colours.T]
    opacity = (counts > 0) * (0.35 + 0.65 * np.log1p(counts) / np.log1p(counts.max()))
    image = np.clip(np.column_stack([*means, opacity]), 0, 1).reshape(_PIXELS, _PIXELS, 4)
    ax.use_sticky_edges = False
    extent = (x.min(), x.max(), y.min(), y.max())
    ax.imshow(image, origin="lower", aspect="auto", interpolation="nearest", extent=extent)
    ax.margins(0.03)


def scree(model: BiProjector, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, or its eigenvalue if the kernel is indefinite.

    Parameters
    ----------
    model : BiProjector
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> scree(kernel_pca([0.0, 1.0, 3.0])).get_ylabel()
    'Share of variance'
    """
    ax = new_axes(ax)
    ratios = model.explained_variance_ratio
    positions = np.arange(1, model.ncomp + 1)
    ax.bar(positions, model.eigenvalues if ratios is None else ratios, label="each")
    if ratios is not None:
        ax.plot(positions, np.cumsum(ratios), ".-", color="C1", label="cumulative")
        ax.yaxis.set_major_formatter(PercentFormatter(1.0))
        ax.legend()
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Component", ylabel="Eigenvalue" if ratios is None else "Share of variance")
    return ax


def novelty(found: Novelty, *, level: float = 0.05, ax: Axes | None = None) -> Axes:
    """Each row's Q against its T², with the unusual rows marked.

    Parameters
    ----------
    found : Novelty
        From `BiProjector.novelty`.
    level : float
        The p-value below which a row is marked.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> novelty(kernel_pca(X[:100], 5).novelty(X[100:])).get_yscale()
    'log'
    """
    ax = new_axes(ax)
    q = np.asarray(found.q)
    q = np.maximum(q, 1e-8 * q.max() or 1e-300)
    t2 = np.asarray(found.t2)
    unusual = np.asarray(found.p_value) < arguments.share(level, "level")
    for rows, name, colour in ((~unusual, "usual", "C0"), (unusual, f"p < {level:g}", "C3")):
        label = f"{name}: {rows.sum():,} rows"
        size = _marker_size(len(q))
        ax.scatter(
            t2[rows], q[rows], size, colour, alpha=0.7, linewidths=0, label=label, rasterized=len(q) > _MOST_MARKERS
        )
    if unusual.any() and not unusual.all():
        ax.axhline((q[unusual].min() * q[~unusual].max()) ** 0.5, color="C3", linestyle="--", linewidth=1)
    ax.set(xlabel="T²: distance within the components", ylabel="Q: distance from them", yscale="log")
    ax.legend(loc="lower right")
    return ax
