"""Uses an installed fastkern that has only numba and numpy beside it."""

import importlib
import importlib.util
import warnings
from pathlib import Path

import numba
import numpy as np

import fastkern as fk

warnings.simplefilter("error")
package = Path(fk.__file__).parent
assert "site-packages" in package.parts
assert (package / "py.typed").exists()
assert not list(package.rglob("*.csv"))
assert importlib.util.find_spec("scipy") is None

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 3))
y = np.sin(X[:, 0]) + 2 * X[:, 1] + rng.normal(0, 0.3, len(X))
assert 0 < fk.maxvar_bandwidth(X).bandwidth < 2 * fk.median_bandwidth(X)
assert np.allclose(fk.nystrom_approx(X, 3).eigenvalues, fk.kernel_pca(X, 3).eigenvalues, rtol=1e-3)
fit = fk.krls(X, y)
assert abs(fit.average_effects().estimate[1] - 2) < 0.05
fit.save("model.npz")
assert np.array_equal(fk.load("model.npz").predict(X), fit.predict(X))


def message_of(use):
    try:
        use()
    except ImportError as error:
        return str(error)
    return ""


assert "fastkern[sklearn]" in message_of(lambda: importlib.import_module("fastkern.sklearn"))
assert "fastkern[plot]" in message_of(lambda: importlib.import_module("fastkern.plot"))
assert "fastkern[progress]" in message_of(lambda: fk.options(progress=True).__enter__())
print(f"fastkern {fk.__version__} works with numba {numba.__version__} and numpy {np.__version__} alone")
