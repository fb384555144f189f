"""Time, and peak memory in a fresh process."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np

import fastkern as fk

_SETTLE = 0.2  # BLAS workers spin for a while after a product, and would slow whoever is timed next


def once(job):
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def best(job, spend=0.3):
    """The least time of several calls, and the result. A call of over 4 s is made once, of over 1 s twice.

    A virtual machine is slow to supply pages that it has not used lately. So a call that spent a quarter of its time
    in the operating system is always made again, on the pages that it has just freed.
    """
    time.sleep(_SETTLE)
    in_system = -os.times().system
    least, result = once(job)
    in_system += os.times().system
    calls, spent = 1, least
    fewest = 5 if least <= 1 else 2 if least < 4 or in_system > least / 4 else 1
    while calls < fewest or spent < spend:
        del result
        seconds, result = once(job)
        least, calls, spent = min(least, seconds), calls + 1, spent + seconds
    return least, result


def within(job, **options):
    with fk.options(**options):
        return job()


def peak_rise(job, own_pages=False):
    """How far resident memory rises above its level before the job, results included.

    `own_pages` leaves out mapped files. The kernel keeps no peak for that, so it is sampled every millisecond.
    """
    with tempfile.NamedTemporaryFile() as file:
        cloudpickle.dump(partial(_sampled_rise if own_pages else _rise, job), file)
        file.flush()
        output = subprocess.run([sys.executable, "-m", __name__, file.name], check=True, stdout=subprocess.PIPE).stdout
    return int(output.split()[-1])


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _rise(job):
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    job()
    return resident("VmHWM") - before


def _sampled_rise(job):
    before = peak = resident("RssAnon")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(job)
        while wait([running], 0.001).not_done:
            peak = max(peak, resident("RssAnon"))
        running.result()
    return peak - before


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        measured = pickle.load(file)
    fk.maxvar_bandwidth(np.arange(9.0))  # loading the compiled engine is reported apart
    print(measured())
