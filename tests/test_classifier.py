import numpy as np
import pandas as pd
import pytest
from cases import table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import fastkern as fk


def test_digits_beat_logistic_regression():
    X, y = load_digits(return_X_y=True)
    X, new, y, truth = train_test_split(X / 16, y, random_state=0)
    model = fk.kernel_classifier(X, y, preprocess="none")
    assert np.mean(model.predict(new) == truth) > 0.98
    assert abs(model.loo_accuracy - np.mean(model.predict(new) == truth)) < 0.015
    peer = LogisticRegression(alpha=0.1, max_iter=1000).fit(X, y)
    assert log_loss(truth, model.predict_proba(new)) < log_loss(truth, peer.predict_proba(new))


@pytest.mark.parametrize("settings", [{}, {"landmarks": 100}, {"cluster": np.arange(3000) // 10}])
def test_probabilities_are_near_the_true_ones(rng, settings):
    X = rng.normal(size=(3000, 2))
    odds = np.exp(np.column_stack([X[:, 0] ** 2 - 1, 2 * X[:, 1], np.full(3000, -2)]))
    chances = odds / odds.sum(axis=1, keepdims=True)
    labels = np.sum(chances.cumsum(axis=1) < rng.random((3000, 1)), axis=1)
    found = fk.kernel_classifier(X, labels, **settings).predict_proba(X)
    assert_allclose(found.sum(axis=1), 1)
    assert np.abs(found - chances).mean() < 0.025


def test_a_rare_class_keeps_its_share():
    cards = table("ISLR", "Default")
    labels = cards.pop("default")
    found = fk.kernel_classifier(cards[:5000], labels[:5000]).predict_proba(cards[5000:])
    assert_allclose(found[:, 1].mean(), np.mean(labels == "Yes"), rtol=0.2)
    assert log_loss(labels[5000:], found) < 0.085


@pytest.mark.filterwarnings("ignore:The penalty lies on the upper limit")
def test_labels_without_signal_get_their_shares(rng):
    found = fk.kernel_classifier(rng.normal(size=(400, 3)), np.arange(400) < 100).predict_proba(
        rng.normal(size=(99, 3))
    )
    assert np.abs(found[:, 1] - 0.25).mean() < 0.05


def test_labels_of_any_type_give_one_model(xy):
    X, high = xy[0], xy[1] > 0
    expected = fk.kernel_classifier(X, high).predict_proba(X)
    for labels, classes in [
        (high * 2**60 + 1, [1, 2**60 + 1]),
        (np.where(high, "yes", "no"), ["no", "yes"]),
        (pd.Categorical(np.where(high, "high", "low"), ["unused", "low", "high"]), ["low", "high"]),
    ]:
        model = fk.kernel_classifier(X, labels)
        assert model.classes.tolist() == classes
        assert_array_equal(model.predict_proba(X), expected)
        assert_array_equal(model.predict(X), model.classes[expected.argmax(axis=1)])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.ones(150), "at least two"),
        (np.linspace(0, 1, 150), "looks continuous"),
        ([None, *["a", "b"] * 74, "a"], "missing value at row 0"),
        (np.arange(149) % 2, "149 rows"),
    ],
)
def test_bad_labels_are_named(xy, labels, cause):
    with pytest.raises(ValueError, match=f"labels.*{cause}"):
        fk.kernel_classifier(xy[0], labels)
