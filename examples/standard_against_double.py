"""Time and accuracy of the three Nyström methods, against the exact components."""

import time

import numpy as np

import fastkern as fk

X = np.random.default_rng(0).normal(size=(20_000, 10)) * np.linspace(2, 0.5, 10)
exact = fk.kernel_pca(X, 10)

print(f"{'method':<12}{'seconds':>8}{'eigenvalue error':>18}{'orthogonality error':>21}")
for method in ("standard", "double", "orthogonal"):
    start = time.perf_counter()
    model = fk.nystrom_approx(X, 10, kernel=exact.kernel, landmarks=1000, method=method)
    seconds = time.perf_counter() - start
    eigenvalue_error = np.abs(model.eigenvalues / exact.eigenvalues - 1).max()
    orthogonality_error = np.abs(np.einsum("ij,ik->jk", model.components, model.components) - np.eye(10)).max()
    print(f"{method:<12}{seconds:>8.2f}{eigenvalue_error:>18.1e}{orthogonality_error:>21.1e}")
