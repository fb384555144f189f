"""Pictures of results, on matplotlib. Each function takes `ax=` and returns the axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastkern import arguments
from fastkern.bandwidth.selection import BandwidthSelection
from fastkern.data.inputs import as_table
from fastkern.errors import missing_extra
from fastkern.linalg.student import critical_value
from fastkern.memory import Array
from fastkern.pca.projector import BiProjector
from fastkern.regression.model import KernelRegression
from fastkern.regression.report import AverageEffects

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize, to_rgb
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise missing_extra("fastkern.plot", "matplotlib", "plot") from error

__all__ = ["average_effects", "marginal_effects", "prediction", "scores", "scree", "variance_curve"]

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names are text, not TeX
_MOST_MARKERS = 20_000
_PIXELS = 240
_MOST_IN_LEGEND = 20


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def variance_curve(selection: BandwidthSelection, *, ax: Axes | None = None) -> Axes:
    """The variance of K against the bandwidth, with its peaks and the chosen bandwidth."""
    ax, marked = _axes(ax), np.append(selection.peaks, selection.bandwidth)
    bandwidths = np.geomspace(marked.min() / 300, marked.max() * 300, 400)
    ax.semilogx(bandwidths, selection.variance_at(bandwidths))
    ax.plot(selection.peaks, selection.variance_at(selection.peaks), "o", color="C1", label="peaks")
    ax.axvline(selection.bandwidth, color="C1", linestyle="--", linewidth=1, label=f"chosen: {selection.bandwidth:.4g}")
    ax.set(xlabel="Bandwidth", ylabel="Variance of K", ylim=(0, None))
    ax.legend()
    return ax


def scores(
    model: BiProjector, labels: Any = None, *, components: tuple[int, int] = (0, 1), ax: Axes | None = None
) -> Axes:
    """Two components, counted from 0, coloured by a label or number for each row.

    Beyond 20,000 rows the points become pixels, shaded by how many they hold.
    """
    if len(components) != 2 or not all(0 <= k < model.ncomp for k in components):
        raise ValueError(f"components must be two positions below {model.ncomp}, the model's ncomp, not {components}")
    ax, (x, y) = _axes(ax), np.asarray(model.scores[:, list(components)]).T
    colours = np.tile(to_rgb("C0"), (len(x), 1)) if labels is None else _colours(ax, labels, len(x))
    if len(x) <= _MOST_MARKERS:
        order = np.random.default_rng(0).permutation(len(x))  # so that no label lies on top of the rest
        ax.scatter(
            x[order], y[order], c=colours[order], s=float(np.clip(8000 / len(x), 2, 24)), alpha=0.8, linewidths=0
        )
    else:
        _shade(ax, x, y, colours)
    ratios = model.explained_variance_ratio
    across, up = (f"Component {k + 1}" + ("" if ratios is None else f" ({ratios[k]:.0%})") for k in components)
    ax.set(xlabel=across, ylabel=up)
    return ax


def _colours(ax: Axes, labels: Any, rows: int) -> Array:
    """A colour for each row. Adds the legend or the colour bar."""
    table = as_table(labels, "labels", width=1)
    if len(table) != rows:
        raise ValueError(f"labels has {len(table)} rows, but the model has {rows}")
    values, title = table.dense()[:, 0], table.columns[0] if table.columns else ""
    distinct, codes = np.unique(values, return_inverse=True)
    if not table.labels and (len(distinct) > 10 or (distinct % 1).any()):
        scale = ScalarMappable(Normalize(*np.quantile(values, [0.005, 0.995])), "viridis")
        ax.figure.colorbar(scale, ax=ax).set_label(title, **_PLAIN)
        return np.asarray(scale.to_rgba(values)[:, :3])
    palette = plt.get_cmap("tab10" if len(distinct) <= 10 else "tab20")(np.arange(len(distinct)) % 20)[:, :3]
    if len(distinct) <= _MOST_IN_LEGEND:
        legend = ax.legend(
            [Patch(color=colour) for colour in palette],
            ["?"] * len(distinct),
            title=title,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        legend.get_title().set(**_PLAIN)
        for text, value in zip(legend.get_texts(), distinct, strict=True):
            text.set(text=str(table.labels[0].values[int(value)] if table.labels else int(value)), **_PLAIN)
    return np.asarray(palette[codes])


def _shade(ax: Axes, x: Array, y: Array, colours: Array) -> None:
    across, up = (
        np.minimum(((values - values.min()) / np.ptp(values) * _PIXELS).astype(int), _PIXELS - 1) for values in (x, y)
    )
    pixels = up * _PIXELS + across
    counts = np.bincount(pixels, minlength=_PIXELS**2)
    means = [np.bincount(pixels, channel, _PIXELS**2) / np.maximum(counts, 1) for channel in colours.T]
    opacity = (counts > 0) * (0.35 + 0.65 * np.log1p(counts) / np.log1p(counts.max()))
    image = np.clip(np.column_stack([*means, opacity]), 0, 1).reshape(_PIXELS, _PIXELS, 4)
    ax.use_sticky_edges = False
    ax.imshow(
        image, origin="lower", aspect="auto", interpolation="nearest", extent=(x.min(), x.max(), y.min(), y.max())
    )
    ax.margins(0.03)


def scree(model: BiProjector, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, or its eigenvalue if the kernel is indefinite."""
    ax, ratios, positions = _axes(ax), model.explained_variance_ratio, np.arange(1, model.ncomp + 1)
    ax.bar(positions, model.eigenvalues if ratios is None else ratios, label="each")
    if ratios is not None:
        ax.plot(positions, np.cumsum(ratios), ".-", color="C1", label="cumulative")
        ax.yaxis.set_major_formatter(PercentFormatter(1.0))
        ax.legend()
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Component", ylabel="Eigenvalue" if ratios is None else "Share of variance")
    return ax


def _of_target(values: Any, target: int) -> Array:
    columns = np.asarray(values).reshape(len(values), -1)
    if not 0 <= target < columns.shape[1]:
        raise ValueError(f"target must be a position below {columns.shape[1]}, not {target}")
    return columns[:, target]


def _chosen(terms: str | Sequence[str] | None, known: Sequence[str]) -> list[str]:
    return (
        list(known)
        if terms is None
        else [arguments.choice(term, "terms", known) for term in ([terms] if isinstance(terms, str) else terms)]
    )


def _label_terms(ax: Axes, terms: list[str]) -> None:
    ax.axvline(0, color="0.6", linewidth=1, zorder=0)
    ax.set_yticks(range(len(terms)), terms, **_PLAIN)
    ax.set_ylim(len(terms) - 0.5, -0.5)


def average_effects(
    effects: AverageEffects | KernelRegression,
    terms: str | Sequence[str] | None = None,
    *,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each term's average effect, in its own units, with its interval."""
    effects = effects.average_effects() if isinstance(effects, KernelRegression) else effects
    ax, shown = _axes(ax), _chosen(terms, effects.terms)
    rows = [effects.terms.index(term) for term in shown]
    estimate, low, high = (
        _of_target(values, target)[rows] for values in (effects.estimate, effects.conf_low, effects.conf_high)
    )
    ax.errorbar(estimate, range(len(shown)), xerr=[estimate - low, high - estimate], fmt="o", markersize=4, capsize=3)
    for position, (value, end) in enumerate(
        zip(estimate, high, strict=True)
    ):  # terms in other units can look like zero
        ax.annotate(
            f"{value:.3g}", (end, position), xytext=(6, 0), textcoords="offset points", va="center", fontsize="small"
        )
    _label_terms(ax, shown)
    ax.margins(x=0.15)
    ax.set_xlabel(f"Average effect, with {100 * effects.level:g}% interval")
    return ax


def marginal_effects(
    fit: KernelRegression, terms: str | Sequence[str] | None = None, *, target: int = 0, ax: Axes | None = None
) -> Axes:
    """The spread of the pointwise effects: quantiles for several terms, or a histogram for one."""
    ax, shown, effects = _axes(ax), _chosen(terms, fit.terms), fit.marginal_effects()
    if len(shown) == 1:
        values = _of_target(effects[shown[0]], target)
        ax.hist(values, bins=50 if np.ptp(values) > 1e-9 * np.abs(values).max() else np.array([-0.5, 0.5]) + values[0])
        ax.axvline(values.mean(), color="C1", label=f"mean: {values.mean():.3g}")
        ax.set_xlabel(f"Effect of {shown[0]}", **_PLAIN)
        ax.set_ylabel("Rows")
    else:
        quantiles = np.array(
            [np.quantile(_of_target(effects[term], target), [0.05, 0.25, 0.5, 0.75, 0.95]) for term in shown]
        ).T
        ax.hlines(range(len(shown)), quantiles[0], quantiles[4], linewidth=1, label="5% to 95%")
        ax.hlines(range(len(shown)), quantiles[1], quantiles[3], linewidth=6, label="25% to 75%")
        ax.plot(quantiles[2], range(len(shown)), "|", color="C1", markersize=11, markeredgewidth=2, label="median")
        _label_terms(ax, shown)
        ax.set_xlabel("Pointwise effect")
    ax.legend()
    return ax


def prediction(
    fit: KernelRegression,
    column: str | int,
    *,
    kind: str = "posterior",
    level: float = 0.95,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """f along one column, named or by position, with the others at `fit.typical_row()`, and its band."""
    fitted, terms = fit.preprocessor, fit._terms
    names = [fitted.name(position) for position in range(len(fitted.levels))]
    position = (
        column
        if isinstance(column, int) and 0 <= column < len(names)
        else names.index(arguments.choice(column, "column", names))
    )
    values, continuous = fitted.levels[position], False
    if values is None:
        index = fitted.numeric.index(position)
        continuous = not terms.two_valued[index]
        values = tuple(np.linspace(terms.least[index], terms.greatest[index], 64 if continuous else 2).tolist())
    rows = np.tile(fit.typical_row(), (len(values), 1))
    rows[:, position] = values
    ax, mean = _axes(ax), _of_target(fit.predict(rows), target)
    margin = critical_value(
        arguments.share(level, "level"), max(1.0, fit.fitted.shape[0] - fit.effective_df)
    ) * _of_target(fit.predict_se(rows, kind), target)
    if continuous:
        ax.fill_between(values, mean - margin, mean + margin, alpha=0.25, linewidth=0)
        ax.plot(values, mean)
    else:
        ax.errorbar(range(len(values)), mean, yerr=margin, fmt="o", capsize=3)
        ax.set_xticks(
            range(len(values)), [f"{value:g}" if isinstance(value, float) else str(value) for value in values], **_PLAIN
        )
        ax.margins(x=0.2)
    ax.set_xlabel(names[position], **_PLAIN)
    ax.set_ylabel(f"Predicted {fit._response.names[target]}, with {100 * level:g}% band", **_PLAIN)
    return ax
