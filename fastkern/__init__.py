"""Kernel methods for when the kernel matrix does not fit in memory."""

from fastkern.bandwidth.selection import BandwidthSelection, maxvar_bandwidth, median_bandwidth
from fastkern.data.preprocessing import Preprocessor
from fastkern.errors import ConvergenceError, FastkernWarning
from fastkern.kernels import Gaussian, Linear, Matern, Polynomial, Sigmoid
from fastkern.pca.exact import kernel_pca
from fastkern.pca.nystrom import nystrom_approx
from fastkern.pca.projector import BiProjector
from fastkern.reductions import kernel_matrix, kernel_matvec, kernel_variance
from fastkern.regression.fitting import krls
from fastkern.regression.model import KernelRegression
from fastkern.regression.report import AverageEffects, Summary
from fastkern.settings import options
from fastkern.storage import load

__all__ = [
    "AverageEffects",
    "BandwidthSelection",
    "BiProjector",
    "ConvergenceError",
    "FastkernWarning",
    "Gaussian",
    "KernelRegression",
    "Linear",
    "Matern",
    "Polynomial",
    "Preprocessor",
    "Sigmoid",
    "Summary",
    "kernel_matrix",
    "kernel_matvec",
    "kernel_pca",
    "kernel_variance",
    "krls",
    "load",
    "maxvar_bandwidth",
    "median_bandwidth",
    "nystrom_approx",
    "options",
]
__version__ = "0.1.0"
