"""The library among threads, processes, signals and awkward installs, each in a real subprocess."""

import contextvars
import io
import json
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from processes import finish, run, start

import fastkern as fk

unix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return json.loads(run(tmp_path_factory.mktemp("plain"), "print(answer())"))


@pytest.mark.parametrize(
    "calls",
    [
        "list(futures.ThreadPoolExecutor(4).map(answer, range(8)))",
        pytest.param("[answer(), *multiprocessing.get_context('fork').Pool(2).map(answer, range(2))]", marks=unix),
        "multiprocessing.get_context('spawn').Pool(2).map(answer, range(2))",
        "joblib.Parallel(2)(joblib.delayed(answer)() for _ in range(2))",
        "joblib.Parallel(2, backend='threading')(joblib.delayed(answer)() for _ in range(4))",
    ],
    ids=["threads", "fork", "spawn", "joblib", "joblib threads"],
)
def test_concurrent_callers(calls, expected, tmp_path):
    code = f"""
        import joblib, multiprocessing
        from concurrent import futures
        if __name__ == "__main__":
            print({calls})
    """
    found = json.loads(run(tmp_path, code))
    assert len(found) > 1
    assert_allclose(found, [expected] * len(found), rtol=1e-10)


def test_a_thread_that_outlives_the_main_one(expected, tmp_path):
    code = """
        import threading
        answer()
        threading.Thread(target=lambda: threading.main_thread().join() or print(answer())).start()
    """
    assert json.loads(run(tmp_path, code)) == expected


LONG_JOBS = [
    "fk.maxvar_bandwidth(X)",
    "fk.median_bandwidth(X)",
    "fk.kernel_matvec(X, X, kernel=fk.Gaussian(1.0))",
    "fk.kernel_variance(X, kernel=lambda A, B: A @ B.T)",
    "fk.nystrom_approx(X, landmarks=2500)",
    "fk.nystrom_approx(X[:4000], landmarks=3000, method='standard', center=False)",
    "fk.kernel_pca(X[:150_000], kernel=fk.Gaussian(20.0))",
    "fk.krls(X[:50_000], y[:50_000], kernel=fk.Gaussian(20.0), method='exact')",
    "fk.krls(X, y, landmarks=2000)",
]


@unix
def test_ctrl_c_stops_any_long_job_within_a_second(expected, tmp_path):
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        answer()
        X, y = data(400_000, 10)
        for job in [{", ".join(f"lambda: {job}" for job in LONG_JOBS)}]:
            try:
                print("started")
                job()
                print("finished")
            except KeyboardInterrupt:
                print("stopped")
        print(answer())
    """
    with start(tmp_path, code) as process:
        for job in LONG_JOBS:
            assert process.stdout.readline() == "started\n"
            time.sleep(0.7)
            process.send_signal(signal.SIGINT)
            sent = time.monotonic()
            assert process.stdout.readline() == "stopped\n", job
            assert time.monotonic() - sent < 1, job
        assert json.loads(process.stdout.readline()) == expected
        finish(process)


@unix
def test_ctrl_c_does_not_wait_for_lapack(rng, monkeypatch):
    """Like LAPACK, the stand-in hears no signal while it runs."""
    released, returned = threading.Event(), threading.Event()

    def stalled(*arguments, **keywords):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(10)
        returned.set()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    monkeypatch.setattr(np.linalg, "eigh", stalled)
    X, handler = rng.normal(size=(1500, 4)), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fk.krls(X, X[:, 0], landmarks=1100, sampling="uniform")
        assert not returned.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, handler)


@unix
def test_a_fork_while_another_thread_is_in_lapack(expected, tmp_path):
    code = """
        import os, threading
        X = data(900)[0]
        answer()
        worker = threading.Thread(target=lambda: [fk.kernel_pca(X, 300, kernel=fk.Laplacian(2.0)) for _ in range(4)])
        worker.start()
        while worker.is_alive():
            if not (child := os.fork()):
                os._exit(0)
            os.waitpid(child, 0)
        print(answer())
    """
    assert json.loads(run(tmp_path, code)) == expected


def test_the_main_thread_ends_during_a_pass(tmp_path):
    code = """
        import threading
        X = data(40_000, 5)[0]
        fk.maxvar_bandwidth(X[:9000])
        threading.Thread(target=lambda: print(fk.maxvar_bandwidth(X))).start()
        time.sleep(0.05)
    """
    assert "Max-variance bandwidth" in run(tmp_path, code)


def test_options_stay_with_the_thread_and_the_block_that_set_them():
    """Free-threaded Python starts every thread in a copy of the context, as this does."""
    found = []
    with fk.options(memory=1e6):
        context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[lambda: found.append(fk.settings.current())])
    thread.start()
    thread.join()
    assert found == [fk.settings.current()]


@pytest.mark.parametrize("encoding", ["cp1251", "cp1252", "ascii"])
def test_printing_in_a_code_page(encoding, monkeypatch, xy):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), encoding))
    X = dict(zip(["größe", "温度", "z"], xy[0].T, strict=True))
    print(fk.nystrom_approx(X), fk.krls(X, xy[1], landmarks=40).summary(), fk.kernel_classifier(X, xy[1] > 0))
    output.seek(0)
    assert "\\u6e29" in output.read()


SMALL = "print(round(fk.kernel_matrix(np.eye(2), kernel=fk.Gaussian(2.0))[0, 1], 4))"


def test_an_import_from_a_zip_with_no_home_and_compilation_turned_off(tmp_path):
    archive = shutil.make_archive(tmp_path / "library", "zip", Path(fk.__file__).parent.parent, "fastkern")
    (home := tmp_path / "home").touch()
    variables = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": None, "NUMBA_DISABLE_JIT": 1}
    code = f"assert '.zip' in fk.__file__; {SMALL}"
    assert run(tmp_path, code, PYTHONPATH=archive, **variables) == "0.3679\n"


def test_an_install_with_nowhere_to_cache(expected, tmp_path):
    """Files stand where the cache folders would go, which stops even a root user."""
    package = shutil.copytree(
        Path(fk.__file__).parent, tmp_path / "fastkern", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = f"assert fk.__file__.startswith({str(tmp_path)!r}); print(answer())"
    assert json.loads(run(tmp_path, code, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=None)) == expected
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_two_cold_processes_leave_a_sound_cache_and_a_damaged_one_is_replaced(expected, tmp_path):
    cache = tmp_path / "cache"
    first, second = (start(tmp_path, "print(answer())", NUMBA_CACHE_DIR=cache) for _ in range(2))
    with first as one, second as other:
        assert json.loads(finish(one)) == json.loads(finish(other)) == expected
    output = run(tmp_path, "print(answer())", NUMBA_CACHE_DIR=cache, NUMBA_DEBUG_CACHE=1)
    assert json.loads(output.splitlines()[-1]) == expected
    assert "data loaded" in output
    assert "data saved" not in output
    for file in cache.rglob("*.nb[ci]"):  # as after a power cut
        file.write_bytes(b"")
    assert run(tmp_path, SMALL, NUMBA_CACHE_DIR=cache) == "0.3679\n"
    assert "data loaded" in run(tmp_path, SMALL, NUMBA_CACHE_DIR=cache, NUMBA_DEBUG_CACHE=1)


@pytest.mark.slow
def test_a_generic_processor_passes_the_engines_tests(expected, tmp_path):
    tests = [str(Path(__file__).with_name(name)) for name in ("test_reductions.py", "test_bandwidth.py")]
    code = f"""
        import pytest
        assert fk.engine.simd.LANES == 2
        assert pytest.main(["-q", "-p", "no:cacheprovider", *{tests}]) == 0
        print(answer())
    """
    output = run(tmp_path, code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=tmp_path / "cache")
    assert_allclose(json.loads(output.splitlines()[-1]), expected, rtol=1e-7)


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores to limit")
@pytest.mark.parametrize("limit", [None, "affinity", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"])
def test_the_default_thread_count_respects_limits(limit, tmp_path):
    code = f"""
        import os, threading
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{1 if limit == "affinity" else 2}])
        seen = set()
        fk.kernel_variance(data(5000)[0], kernel=lambda A, B: seen.add((threading.get_ident(), len(A) > 1)) or A @ B.T)
        print(sum(large for _, large in seen))
    """
    variables = {name: 1 if name == limit else None for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")}
    assert int(run(tmp_path, code, **variables)) == (2 if limit is None else 1)
