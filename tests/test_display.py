"""Plots and progress bars."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastkern as fk
from fastkern import plot

BROKEN_TEX = r"$\nosuch{ in US$"


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()  # raises if a name was taken for TeX
    plt.close("all")


@pytest.fixture
def fit(xy):
    X = pd.DataFrame({BROKEN_TEX: xy[0][:, 0], "b": xy[0][:, 1] > 0, "c": np.where(xy[0][:, 2] > 0, BROKEN_TEX, "z")})
    return fk.krls(X, pd.Series(xy[1], name=BROKEN_TEX))


def test_variance_curve_marks_the_peak(xy):
    selection, ax = fk.maxvar_bandwidth(xy[0]), plt.subplots()[1]
    assert plot.variance_curve(selection, ax=ax) is ax
    curve, peaks, _ = ax.lines
    assert_allclose(peaks.get_xydata(), [[selection.bandwidth, selection.variance]])
    assert_allclose(curve.get_ydata().max(), selection.variance, rtol=1e-3)


def test_scores_are_coloured_by_label(xy):
    model = fk.kernel_pca(xy[0], 3)
    ax = plot.scores(model, np.where(model.scores[:, 2] > 0, "_up", BROKEN_TEX), components=(2, 0))
    points, colours = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    assert_allclose(np.sort(points, axis=0), np.sort(model.scores[:, [2, 0]], axis=0))
    assert len(np.unique(colours[points[:, 0] > 0], axis=0)) == 1
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [BROKEN_TEX, "_up"]


def test_many_scores_become_an_image(rng):
    X = rng.normal(size=(30_000, 2))
    ax = plot.scores(fk.nystrom_approx(X, landmarks=20), X[:, 0])
    assert (len(ax.images), len(ax.collections)) == (1, 0)


def test_scree_shows_the_shares(xy):
    model = fk.kernel_pca(xy[0], 4)
    assert_allclose([bar.get_height() for bar in plot.scree(model).patches], model.explained_variance_ratio)


def test_effects_show_their_intervals_and_spread(fit):
    effects, ax = fit.average_effects(), plot.average_effects(fit)
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == fit.terms
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0].T, [effects.conf_low, effects.conf_high])
    medians = [np.median(values) for values in fit.marginal_effects().values()]
    assert_allclose(plot.marginal_effects(fit).lines[0].get_xdata(), medians)
    assert sum(bar.get_height() for bar in plot.marginal_effects(fit, BROKEN_TEX).patches) == 150


def test_prediction_follows_one_column(fit):
    x, curve = plot.prediction(fit, BROKEN_TEX).lines[0].get_data()
    assert_allclose(curve, fit.predict([[value, *fit.typical_row()[1:]] for value in x]))
    assert [label.get_text() for label in plot.prediction(fit, "c").get_xticklabels()] == [BROKEN_TEX, "z"]
    with pytest.raises(ValueError, match="'d', which is neither a column name"):
        plot.prediction(fit, "d")


def test_progress_bars_appear_only_on_request(rng, capsys):
    X = rng.normal(size=(20_000, 2))

    def work():
        fk.kernel_pca(X)
        return fk.krls(X, X[:, 0], penalty=1).fitted

    expected = work()
    assert capsys.readouterr() == ("", "")
    with fk.options(progress=True):
        assert (work() == expected).all()
    shown = capsys.readouterr().err
    for label in ("distances", "kernel product", "rows of X", "eigenpairs", "conjugate gradients"):
        assert label in shown
