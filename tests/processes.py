"""Runs a snippet in a fresh interpreter, with some data ready."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

PRELUDE = """
import sys, time
import numpy as np
import fastkern as fk

def data(n, d=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, n)

def answer(_=None):
    X, y = data(3000)
    fit = fk.krls(X, y, landmarks=40)
    return [fit.kernel.bandwidth, fit.loo_mse, float(fk.kernel_pca(X, 1).sdev[0]), fk.median_bandwidth(X)]
"""


@contextmanager
def start(folder, code, *, before=(), **environment):
    """A process that ends with the block.

    `before` is a command that wraps the interpreter. A variable given as None is removed.
    """
    script = folder / f"script{len(list(folder.glob('script*')))}.py"
    script.write_text(PRELUDE + textwrap.dedent(code), encoding="utf-8")
    variables = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*before, sys.executable, "-u", "-W", "error::UserWarning", "-W", "error::RuntimeWarning", script]
    with subprocess.Popen(command, env=variables, cwd=folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    output, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    return output


def run(folder, code, **settings):
    with start(folder, code, **settings) as process:
        return finish(process)
