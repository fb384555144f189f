"""Kernel methods for when the kernel matrix does not fit in memory."""

from fastkern.data.preprocessing import Preprocessor
from fastkern.errors import ConvergenceError, FastkernWarning
from fastkern.kernels import Gaussian, Linear, Matern, Polynomial, Sigmoid
from fastkern.models.bandwidth import BandwidthSelection, maxvar_bandwidth, median_bandwidth
from fastkern.pca.exact import kernel_pca
from fastkern.pca.nystrom import nystrom_approx
from fastkern.pca.projector import BiProjector
from fastkern.reductions import kernel_matrix, kernel_matvec, kernel_variance
from fastkern.settings import options

__version__ = "0.1.0"
