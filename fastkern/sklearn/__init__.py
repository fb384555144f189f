"""scikit-learn estimators: three drop-in namesakes, and two that carry fastkern's own defaults."""

from fastkern.errors import missing_extra

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise missing_extra("fastkern.sklearn", "scikit-learn", "sklearn") from error

from fastkern.sklearn.kernel_pca import KernelPCA
from fastkern.sklearn.kernel_ridge import KernelRidge
from fastkern.sklearn.nystroem import Nystroem
from fastkern.sklearn.supervised import KernelClassifier, KernelRegressor

__all__ = ["KernelClassifier", "KernelPCA", "KernelRegressor", "KernelRidge", "Nystroem"]
