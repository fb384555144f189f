"""The fitted kernel PCA model."""

from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np

from fastkern import arguments
from fastkern.data.inputs import aligned_table, as_table
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.statistics import summarise
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.kernels import KernelLike, Radial, describe
from fastkern.linalg.products import matmul
from fastkern.memory import Array, read_only
from fastkern.pca.axes import Axes
from fastkern.pca.preimage import LinearInverse, PreImages


@dataclass(frozen=True, eq=False, repr=False)
class BiProjector(Frozen):
    """The result of `nystrom_approx` and `kernel_pca`, with n training rows and k components.

    scores: n × k, the training rows' coordinates. In each column the largest in size is positive.
    eigenvalues: the k leading eigenvalues of the n × n kernel matrix, centred if the fit was.
    approximation_error: the share of K's trace that the landmarks miss; 0 for an exact fit.
        None for an indefinite kernel, whose trace is not a variance.
    method: "exact", "orthogonal", "double" or "standard".
    """

    scores: Any
    eigenvalues: Array
    approximation_error: float | None
    method: str
    center: bool
    preprocessor: Preprocessor
    _trace: float | None = field(kw_only=True)
    _axes: Axes = field(kw_only=True)
    _inverse: LinearInverse = field(kw_only=True)

    @property
    def sdev(self) -> Array:
        """√eigenvalues. As in R's multivarious, it is not divided by √(n − 1)."""
        return np.asarray(read_only(np.sqrt(self.eigenvalues)))

    @property
    def components(self) -> Any:
        """n × k, scores / sdev: eigenvectors of the kernel matrix, not loadings of the columns."""
        return read_only(self.scores / self.sdev)

    @property
    def explained_variance_ratio(self) -> Array | None:
        """eigenvalues / the trace of the true K, centred if the fit was. None for an indefinite kernel."""
        return None if self._trace is None else np.asarray(read_only(self.eigenvalues / self._trace))

    @property
    def ncomp(self) -> int:
        return len(self.eigenvalues)

    @property
    def shape(self) -> tuple[int, int]:
        return self.scores.shape[0], self.ncomp

    @property
    def kernel(self) -> KernelLike:
        """The kernel, with its bandwidth resolved."""
        return self._axes.kernel

    @property
    def landmarks(self) -> Array:
        """The landmarks, preprocessed. In an exact fit they are the training rows."""
        axes = self._axes
        return axes.anchors if axes.origin is None else read_only(axes.anchors + axes.origin)

    def project(self, X: Any) -> Any:
        """The scores of any rows, as a matrix. A vector is one row, unless the model has one column."""
        return self.preprocessor.read(X).map(self._axes.scores, self.ncomp)

    def truncate(self, ncomp: int) -> "BiProjector":
        """The same model with only its first `ncomp` components."""
        if arguments.whole(ncomp, "ncomp") > self.ncomp:
            raise ValueError(f"ncomp is {ncomp}, but the model has only {self.ncomp} components")
        return replace(
            self, scores=self.scores[:, :ncomp], eigenvalues=self.eigenvalues[:ncomp], _axes=self._axes.first(ncomp)
        )

    def project_vars(self, Y: Any) -> Array:
        """Place p further variables, measured on the training rows: Yᵀ·scores·diag(sdev⁻²)/(n − 1), p × k.

        Y's columns are centred first.
        """
        n = self.shape[0]
        table = aligned_table(Y, "Y", n)
        mean = summarise(table).mean
        scores = self.scores if table.on_cluster else np.asarray(self.scores)
        products = table.reduce(lambda block, rows: matmul((block - mean).T, rows), np.add, scores)
        return np.asarray(products / self.eigenvalues / max(1, n - 1))

    def inverse_project(self, scores: Any) -> Any:
        """Pre-images of rows of k scores, in the original units and column order."""
        return self._pre_images(as_table(scores, "scores", width=self.ncomp))

    def reconstruct(self, X: Any) -> Any:
        """inverse_project(project(X)): the rows with all but the leading components removed."""
        return self._pre_images(self.preprocessor.read(X).through(self._axes.scores, self.ncomp))

    def _pre_images(self, scores: Table) -> Any:
        kernel, linear, sdev, width = self.kernel, self._inverse, self.sdev, self.preprocessor.width
        if isinstance(kernel, Radial) and (slope := kernel.slope()) is not None:
            refine = PreImages(self._axes, kernel, slope[1])
            anchors = self._axes.anchors
            found = scores.map(
                lambda block: refine(block, linear(block / sdev)), width, extra=len(anchors), fixed=anchors.size // 2
            )
        else:
            found = scores.map(lambda block: linear(block / sdev), width)
        return self.preprocessor.decode(found)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one .npz file, for `fastkern.load`."""
        from fastkern.storage import save

        save(self, path)

    def __repr__(self) -> str:
        def listed(values: Array, style: str) -> str:
            return ", ".join(format(value, style) for value in values[:6]) + (", …" if len(values) > 6 else "")

        how = "exact" if self.method == "exact" else f"Nyström ({self.method}), {len(self.landmarks):,} landmarks"
        lines = [
            f"Kernel PCA: {self.shape[0]:,} rows, {self.ncomp} components, {how}, "
            f"{'centred' if self.center else 'not centred'}",
            f"  kernel: {describe(self.kernel)}",
            f"  sdev: {listed(self.sdev, '.4g')}",
        ]
        if (ratios := self.explained_variance_ratio) is not None:
            lines.append(f"  share of variance: {listed(ratios, '.1%')} (together {ratios.sum():.1%})")
        if self.method != "exact" and self.approximation_error is not None:
            lines.append(f"  the landmarks miss {self.approximation_error:.2g} of K's trace")
        return "\n".join(lines)
