"""Principal axes in feature space, each written as a combination of anchor points."""

from dataclasses import dataclass, replace

import numpy as np

from fastkern.frozen import Frozen
from fastkern.kernels import KernelLike
from fastkern.memory import Array
from fastkern.nystrom.features import expand


@dataclass(frozen=True, eq=False)
class Axes(Frozen):
    """scores(x) = k(x − origin, anchors)·weights − offset, for a preprocessed row x."""

    kernel: KernelLike
    anchors: Array
    weights: Array
    offset: Array
    mean_weights: Array  # the combination of anchors that is the feature mean; zero if not centred
    origin: Array | None = None  # only for the centred linear kernel, which loses digits far from 0

    def scores(self, rows: Array) -> Array:
        out = expand(self.kernel, rows if self.origin is None else rows - self.origin, self.anchors, self.weights)
        out -= self.offset
        return out

    def first(self, count: int) -> "Axes":
        return replace(self, weights=np.ascontiguousarray(self.weights[:, :count]), offset=self.offset[:count])

    def flipped(self, signs: Array) -> "Axes":
        return replace(self, weights=self.weights * signs, offset=self.offset * signs)
