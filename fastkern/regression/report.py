"""Average effects and the fit's summary, as tables for a terminal and for a notebook."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from fastkern.frozen import Frozen
from fastkern.memory import Array

_FIELDS = ("estimate", "std_error", "p_value", "conf_low", "conf_high")
_NOT_TEX = 'class="tex2jax_ignore mathjax_ignore"'  # a notebook would typeset a name that has $ signs
_MARKS = {"slope": "", "difference": "*", "contrast": "*"}


def _printable(text: str) -> str:
    """A column's name must not move the cursor or break a line."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


@dataclass(frozen=True, eq=False, repr=False)
class AverageEffects(Frozen):
    """The mean effect of each term over the fitted rows.

    The arrays have an entry for each term, and a column for each target if y had several.
    `kinds` says whether each is a "slope", a "difference" between two values, or a level's "contrast".
    `df` is the degrees of freedom of Student's t, and `method` says how the numbers were made.
    """

    terms: tuple[str, ...]
    estimate: Array
    std_error: Array
    p_value: Array
    conf_low: Array
    conf_high: Array
    level: float
    df: float
    kinds: tuple[str, ...]
    targets: tuple[str, ...]
    method: str

    def to_dict(self) -> dict[str, Any]:
        """Columns for a data frame: a row for each term, or for each target and term."""
        labels = {"term": list(self.terms) * len(self.targets)}
        if self.estimate.ndim == 2:
            labels = {"target": [target for target in self.targets for _ in self.terms]} | labels
        return labels | {name: getattr(self, name).T.flatten() for name in _FIELDS}

    def _cells(self) -> list[list[str]]:
        numbers = np.column_stack([self.to_dict()[name] for name in _FIELDS])
        names = [term + _MARKS[kind] for term, kind in zip(self.terms, self.kinds, strict=True)]
        if self.estimate.ndim == 2:
            names = [f"{target}: {name}" for target in self.targets for name in names]
        percent = f"{100 * self.level:g}%"
        return [["", "Estimate", "Std. error", "p", f"{percent} low", f"{percent} high"]] + [
            [
                _printable(name),
                f"{estimate:.4g}",
                f"{error:.4g}",
                "<0.001" if p < 0.001 else f"{p:.3f}",
                f"{low:.4g}",
                f"{high:.4g}",
            ]
            for name, (estimate, error, p, low, high) in zip(names, numbers, strict=True)
        ]

    def _notes(self) -> list[str]:
        notes = ["Each estimate is the mean effect over the fitted rows, not over a population.", self.method]
        if set(self.kinds) != {"slope"}:
            notes.append(
                "* A difference: higher value minus lower, or this level minus the first. The rest are slopes."
            )
        return notes

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
        return "\n".join([*lines, "", *self._notes()])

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
        return table + _paragraph(self._notes())


def _paragraph(lines: list[str] | tuple[str, ...]) -> str:
    return f"<p {_NOT_TEX}>{'<br>'.join(map(escape, lines))}</p>"


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A regression table. Print it, or leave it last in a notebook cell."""

    heading: tuple[str, ...]
    effects: AverageEffects | None

    def __repr__(self) -> str:
        return "\n".join(map(_printable, self.heading)) + ("" if self.effects is None else f"\n\n{self.effects!r}")

    def _repr_html_(self) -> str:
        return _paragraph(self.heading) + ("" if self.effects is None else self.effects._repr_html_())
