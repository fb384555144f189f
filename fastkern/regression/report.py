"""Average effects and the fit's summary, as tables for a terminal and for a notebook."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np

from fastkern.arrays import Array, read_only
from fastkern.frozen import Frozen
from fastkern.linalg.student import critical_value, two_sided_tail
from fastkern.text import for_terminal, printable

_FIELDS = ("estimate", "std_error", "p_value", "conf_low", "conf_high")
_NOT_TEX = 'class="tex2jax_ignore mathjax_ignore"'  # a notebook would typeset a name that has $ signs


@dataclass(frozen=True, eq=False, repr=False)
class AverageEffects(Frozen):
    """The result of `KernelRegression.average_effects`: one entry for each term, or for each group and term.

    Attributes
    ----------
    terms : tuple of str
    groups : tuple or None
        With `by`, each entry's group.
    estimate, std_error, p_value, conf_low, conf_high : ndarray of shape (entries,)
        Each has a last axis for the targets if y had columns. An entry with no valid error has NaN.
    covariance : ndarray of shape (entries, entries)
        Of the estimates, likewise.
    df : ndarray of shape (entries,)
        The degrees of freedom of each entry's Student t.
    notes : tuple of str
        For each entry, why it has no error or why its interval may not hold, or "".
    kinds : tuple of str
        Whether each is a "slope", a "difference" between two values, or a level's "contrast".
    level : float
    targets : tuple of str
    estimand, method : str
        What was estimated, and how.

    Examples
    --------
    >>> x = np.linspace(0, 1, 200)
    >>> effects = krls(x, 2 * x + np.random.default_rng(0).normal(0, 0.1, 200)).average_effects()
    >>> bool(effects.conf_low[0] < 2 < effects.conf_high[0])
    True
    """

    terms: tuple[str, ...]
    estimate: Array
    std_error: Array
    p_value: Array
    conf_low: Array
    conf_high: Array
    df: Array
    level: float
    kinds: tuple[str, ...]
    targets: tuple[str, ...]
    groups: tuple[Any, ...] | None
    notes: tuple[str, ...]
    estimand: str
    method: str
    most_df: float  # the residual degrees of freedom, which no entry exceeds
    _covariance: Array = field(kw_only=True)  # in units whose squares neither overflow nor underflow
    _units: Array = field(kw_only=True)

    @classmethod
    def of(
        cls, terms: tuple[str, ...], estimate: Array, covariance: Array, units: Array, df: Array, **rest: Any
    ) -> AverageEffects:
        """Add the tests and intervals."""
        error = np.sqrt(np.maximum(np.einsum("ii...->i...", covariance), 0.0)) * units
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where((estimate == 0) & (error == 0), 0.0, estimate / error)
        each_df = np.broadcast_to(df.reshape(-1, *[1] * (estimate.ndim - 1)), estimate.shape)
        p_value = np.vectorize(two_sided_tail, otypes=[float])(ratios, each_df) if estimate.size else ratios
        critical = np.array([critical_value(rest["level"], value) for value in df.tolist()])
        margin = (error.T * critical).T
        bounds = (estimate - margin, estimate + margin)
        return cls(terms, estimate, error, p_value, *bounds, df, **rest, _covariance=covariance, _units=units)

    @property
    def covariance(self) -> Array:
        return np.asarray(read_only(self._covariance * self._units * self._units[:, None]))

    def difference(self, a: Any, b: Any) -> AverageEffects:
        """One group's effects minus another's, for each term.

        Parameters
        ----------
        a, b : labels
            Two of `groups`.

        Returns
        -------
        AverageEffects

        Examples
        --------
        >>> x = np.linspace(-1, 1, 300)
        >>> fit = krls(x, x**2 + np.random.default_rng(0).normal(0, 0.05, 300))
        >>> fit.average_effects(by=x > 0).difference(True, False).estimate.round(0).tolist()
        [2.0]
        """
        if self.groups is None:
            raise ValueError("difference compares groups, and these effects have none. Pass `by` to average_effects.")
        first, second = (np.flatnonzero([group == label for group in self.groups]) for label in (a, b))
        for label, entries in ((a, first), (b, second)):
            if not len(entries):
                raise ValueError(f"{label!r} is not one of the groups, {list(dict.fromkeys(self.groups))[:20]}")
        if a == b:
            raise ValueError("difference needs two different groups")
        units = np.maximum(self._units[first], self._units[second])
        sides = ((first, self._units[first] / units), (second, -self._units[second] / units))
        covariance = sum(
            self._covariance[np.ix_(rows, columns)] * row_scale[:, None] * column_scale
            for rows, row_scale in sides
            for columns, column_scale in sides
        )
        # Welch's degrees of freedom, for the first target.
        parts = [(self.std_error[side] / units).reshape(len(first), -1)[:, 0] ** 2 + 1e-150 for side in (first, second)]
        df = sum(parts) ** 2 / (parts[0] ** 2 / self.df[first] + parts[1] ** 2 / self.df[second])
        return self.of(
            tuple(self.terms[entry] for entry in first),
            self.estimate[first] - self.estimate[second],
            np.asarray(covariance),
            units,
            np.minimum(df, self.most_df),
            level=self.level,
            kinds=tuple(self.kinds[entry] for entry in first),
            targets=self.targets,
            groups=None,
            notes=tuple(self.notes[i] or self.notes[j] for i, j in zip(first, second, strict=True)),
            estimand=f"group {a} minus group {b}, in {self.estimand}",
            method=self.method,
            most_df=self.most_df,
        )

    def to_dict(self) -> dict[str, Any]:
        """Columns for a data frame.

        Returns
        -------
        dict
            A row for each entry, or for each target and entry. It has a column of notes if there are any.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> list(krls(X[:, :2], X.sum(axis=1)).average_effects().to_dict())
        ['term', 'estimate', 'std_error', 'p_value', 'conf_low', 'conf_high']
        """
        count = len(self.targets)
        columns: dict[str, Any] = {}
        if self.estimate.ndim == 2:
            columns["target"] = [target for target in self.targets for _ in self.terms]
        if self.groups is not None:
            columns["group"] = list(self.groups) * count
        columns["term"] = list(self.terms) * count
        columns |= {name: getattr(self, name).T.flatten() for name in _FIELDS}
        return columns | ({"note": list(self.notes) * count} if any(self.notes) else {})

    def _numbered_notes(self) -> dict[str, str]:
        distinct = [note for note in dict.fromkeys(self.notes) if note]
        return {note: f"({number})" for number, note in enumerate(distinct, 1)}

    def _cells(self) -> list[list[str]]:
        columns = self.to_dict()
        marks = self._numbered_notes()
        percent = f"{100 * self.level:g}%"
        cells = [["", "Estimate", "Std. error", "df", "p", f"{percent} low", f"{percent} high", ""]]
        for row, numbers in enumerate(zip(*(columns[name] for name in _FIELDS), strict=True)):
            entry = row % len(self.terms)
            estimate, error, p, low, high = numbers
            name = ": ".join(str(columns[key][row]) for key in ("target", "group", "term") if key in columns)
            cells.append(
                [
                    printable(name) + ("" if self.kinds[entry] == "slope" else "*"),
                    f"{estimate:.4g}",
                    f"{error:.4g}",
                    f"{self.df[entry]:,.0f}",
                    "<0.001" if p < 0.001 else f"{p:.3f}",
                    f"{low:.4g}",
                    f"{high:.4g}",
                    marks.get(self.notes[entry], ""),
                ]
            )
        return cells

    def _footnotes(self) -> list[str]:
        lines = [f"Each estimate is {self.estimand}.", self.method]
        if set(self.kinds) != {"slope"}:
            lines.append(
                "* A difference: higher value minus lower, or this level minus the first. The rest are slopes."
            )
        return lines + [f"{mark} {note}" for note, mark in self._numbered_notes().items()]

    def __repr__(self) -> str:
        cells = [[for_terminal([cell]) for cell in row] for row in self._cells()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip()
            for row in cells
        ]
        return for_terminal([*lines, "", *self._footnotes()])

    def _repr_html_(self) -> str:
        head, *body = self._cells()
        rows = "".join(
            f'<tr><th style="text-align:left">{escape(row[0])}</th>'
            + "".join(f"<td>{escape(cell)}</td>" for cell in row[1:])
            + "</tr>"
            for row in body
        )
        header = "".join(f"<th>{escape(cell)}</th>" for cell in head)
        table = f"<table {_NOT_TEX}><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"
        return table + _paragraph(self._footnotes())


def _paragraph(lines: list[str] | tuple[str, ...]) -> str:
    return f"<p {_NOT_TEX}>{'<br>'.join(map(escape, lines))}</p>"


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The result of `KernelRegression.summary`: a regression table. Print it, or leave it last in a notebook cell.

    Attributes
    ----------
    heading : tuple of str
        The lines that describe the fit.
    effects : AverageEffects or None
        None if the kernel or the columns have no effects. The heading then says why.

    Examples
    --------
    >>> x = np.linspace(0, 1, 50)
    >>> krls(x, np.cos(40 * x) + x, penalty=1.0, kernel=Gaussian(2.0)).summary().effects.terms
    ('x0',)
    """

    heading: tuple[str, ...]
    effects: AverageEffects | None

    def __repr__(self) -> str:
        return for_terminal(self.heading) + ("" if self.effects is None else f"\n\n{self.effects!r}")

    def _repr_html_(self) -> str:
        return _paragraph(self.heading) + ("" if self.effects is None else self.effects._repr_html_())
