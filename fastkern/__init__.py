"""Kernel methods for when the kernel matrix does not fit in memory."""

from fastkern.bandwidth.selection import BandwidthSelection, maxvar_bandwidth, median_bandwidth
from fastkern.data.preprocessing import Preprocessor
from fastkern.errors import ConvergenceError, FastkernWarning
from fastkern.kernels import Cosine, Gaussian, Laplacian, Linear, Matern, Polynomial, Sigmoid
from fastkern.loading import load
from fastkern.pca.fitting import kernel_pca, nystrom_approx
from fastkern.pca.novelty import Novelty
from fastkern.pca.projector import BiProjector
from fastkern.reductions import kernel_matrix, kernel_matvec, kernel_variance
from fastkern.regression.classifier import KernelClassification, kernel_classifier
from fastkern.regression.fitting import krls
from fastkern.regression.model import KernelRegression
from fastkern.regression.report import AverageEffects, Summary
from fastkern.settings import options

__all__ = [
    "AverageEffects",
    "BandwidthSelection",
    "BiProjector",
    "ConvergenceError",
    "Cosine",
    "FastkernWarning",
    "Gaussian",
    "KernelClassification",
    "KernelRegression",
    "Laplacian",
    "Linear",
    "Matern",
    "Novelty",
    "Polynomial",
    "Preprocessor",
    "Sigmoid",
    "Summary",
    "kernel_classifier",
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
__version__ = "0.2.0"
