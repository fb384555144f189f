"""One job, done by fastkern and by its peers."""

import re
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastkern as fk
from bench import measure
from bench.report import duration, times

warnings.simplefilter("ignore", fk.FastkernWarning)


class Case(NamedTuple):
    """`check(ours, theirs)` raises unless our answer is as good as the peer's. It may return a remark."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    check: Callable


class Outcome(NamedTuple):
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    remark: str
    right: bool

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds

    def cells(self):
        return [
            self.name,
            duration(self.seconds),
            self.peer,
            duration(self.peer_seconds),
            times(self.ratio) if self.right else "**wrong answer**",
        ]


def wanted(name, only):
    return re.search(only, name) is not None


def race(case):
    """Our time and the fastest peer's, and whether every peer's answer confirms ours."""
    seconds, answer = measure.best(case.ours)
    results = []
    for peer, job in case.peers.items():
        peer_seconds, theirs = measure.best(job)
        try:
            remark, right = case.check(answer, theirs) or "", True
        except AssertionError as error:
            remark, right = f"**wrong: {error}**", False
        results.append(Outcome(case.name, seconds, peer, peer_seconds, remark, right))
        del theirs
    fastest, *slower = sorted(results, key=lambda outcome: outcome.peer_seconds)
    others = [f"{outcome.peer} {times(outcome.ratio)}" for outcome in slower]
    fastest = fastest._replace(
        remark="; ".join(filter(None, [fastest.remark, *others])), right=all(outcome.right for outcome in results)
    )
    print(*fastest.cells(), fastest.remark, sep=" | ", file=sys.stderr)
    return fastest


def close(tolerance, ours=lambda answer: answer, theirs=lambda answer: answer):
    """A check that two answers agree, relative to their largest entry."""

    def check(found, expected):
        found, expected = np.asarray(ours(found)), np.asarray(theirs(expected))
        assert found.shape == expected.shape, (found.shape, expected.shape)
        step = max(1, len(np.atleast_1d(found)) // 2000)  # spares copies of a matrix of several gigabytes
        found, expected = np.atleast_1d(found)[::step], np.atleast_1d(expected)[::step]
        error = np.abs(found - expected).max() / np.abs(expected).max()
        assert error <= tolerance, f"the answers differ by {error:.2g}"

    return check


def captures(share):
    """A check that our scores hold at least this share of the variance that the peer's hold."""

    def check(model, scores):
        ratio = np.sum(np.square(model.scores)) / np.sum(np.square(scores))
        assert ratio >= share, f"captured only {ratio:.4%}"
        return f"captures {ratio:.3%} of the peer's variance"

    return check


def predicts(X, y, allowed=1.01):
    """A check that our mean squared error on these rows is at most `allowed` times the peer's."""

    def check(*models):
        ours, theirs = (np.mean((model.predict(X) - y) ** 2) for model in models)
        assert ours <= allowed * theirs, f"test error is {ours / theirs:.3f} of the peer's"
        return f"test error {ours / theirs:.3f} of the peer's"

    return check
