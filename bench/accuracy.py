"""How well the default rules, learned bandwidths and the classifier predict, and what they cost."""

import contextlib
import io
import sys
from functools import partial
from statistics import geometric_mean

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from xrfm import xRFM

import fastkern as fk
from bench import data, measure, tables
from bench.compare import wanted
from bench.report import duration, table, times

ROWS = 2000  # of which three quarters are fitted
RULES = {
    "maxvar": fk.Gaussian("maxvar"),
    "auto": fk.Gaussian(),
    'Matern("auto")': fk.Matern(),
    'Matern("learned")': fk.Matern("learned"),
}


def split(X, y):
    fitted = len(y) * 3 // 4
    return X[:fitted], y[:fitted], X[fitted:], y[fitted:]


def encoded(X, new):
    """Standardised numbers and indicators, for the peers that need them."""
    coder = fk.krls(X, np.arange(len(X)), kernel=fk.Linear(), penalty=1.0, missing="impute").preprocessor
    return coder.transform(X), coder.transform(new)


def by_krls(kernel, X, y, new):
    return fk.krls(X, y, kernel=kernel, missing="impute").predict(new)  # a level may be new


def by_boosting(X, y, new):
    return HistGradientBoostingRegressor(random_state=0).fit(X, y).predict(new)


def by_forest(X, y, new):
    X, new = encoded(X, new)
    return RandomForestRegressor(n_jobs=-1, random_state=0).fit(X, y).predict(new)


def by_xrfm(X, y, new):
    """It tunes itself on a fifth of the rows."""
    X, new = (rows.astype(np.float32) for rows in encoded(X, new))
    scaled, held = ((y - y.mean()) / y.std()).astype(np.float32)[:, None], len(y) // 5
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        model = xRFM(device="cpu", tuning_metric="mse", random_state=0, verbose=False)
        model.fit(X[held:], scaled[held:], X[:held], scaled[:held])
        return np.ravel(model.predict(new)) * y.std() + y.mean()


METHODS = {name: partial(by_krls, kernel) for name, kernel in RULES.items()}
METHODS |= {"boosting": by_boosting, "random forest": by_forest, "xRFM": by_xrfm}


def errors_and_times(name, X, y, methods):
    X, y, new, truth = split(X, y.astype(float))
    timed = [measure.once(partial(METHODS[method], X, y, new)) for method in methods]
    found = np.array([(np.mean((predicted - truth) ** 2) ** 0.5, seconds) for seconds, predicted in timed])
    print(name, *(f"{error:.4g} in {seconds:.2f} s" for error, seconds in found), sep=" | ", file=sys.stderr)
    return found


def regression(sources):
    found = np.array([errors_and_times(source.name, *source.load(ROWS), METHODS) for source in sources])
    errors = dict(zip(METHODS, found[:, :, 0].T, strict=True))
    rows = []
    for position, method in enumerate(METHODS):
        to_boosting = errors[method] / errors["boosting"]
        row = [method, f"{geometric_mean(to_boosting):.2f}", f"{np.sum(to_boosting < 1)} of {len(sources)}"]
        simpler = {"auto": "maxvar", 'Matern("learned")': 'Matern("auto")'}.get(method)
        ratios = simpler and errors[method] / errors[simpler]
        row.append(f"{geometric_mean(ratios):.2f} of {simpler}; at worst {ratios.max():.2f}" if simpler else "")
        rows.append([*row, duration(geometric_mean(found[:, position, 1]))])
    return table(["Method", "Test RMSE over boosting's", "Beats it on", "Over the simpler rule's", "Time"], rows)


def noise_columns():
    X, y = tables.SEEN[0].load(ROWS)
    noisy = X.assign(**{f"noise{j}": column for j, column in enumerate(data.normal(20, len(y)))})
    methods = ["auto", 'Matern("learned")', "boosting"]
    ratios = []
    for start in range(4):
        order = np.roll(np.arange(len(y)), start * len(y) // 4)
        plain, spoiled = (errors_and_times("concrete", rows.iloc[order], y[order], methods) for rows in (X, noisy))
        ratios.append(spoiled[:, 0] / plain[:, 0])
    rises = [f"{method} by {ratio - 1:.0%}" for method, ratio in zip(methods, np.mean(ratios, axis=0), strict=True)]
    return f"Over four folds of concrete, 20 noise columns raise the test RMSE of {', '.join(rises)}."


def many_rows():
    methods, rows = ["maxvar", "auto", 'Matern("learned")', "boosting"], []
    for source in (tables.SEEN[3], tables.SEEN[13]):
        found = errors_and_times(source.name, *source.load(13_334), methods)
        rows.append([f"10,000 rows of {source.name}", *(f"{error:.3g} in {duration(time)}" for error, time in found)])
    X = np.random.default_rng(0).uniform(size=(66_667, 2))
    y = np.sin(150 * X[:, 0]) * np.sin(110 * X[:, 1]) + data.normal(len(X), 1)[:, 0] * 0.1
    found = errors_and_times("field", X, y, methods)
    rows.append(["a wavy field, 50,000 × 2, noise 0.1", *(f"{error:.3g} in {duration(time)}" for error, time in found)])
    return table(["Test RMSE and time", *methods], rows)


def _classified(name, X, labels, **settings):
    X, labels, new, truth = split(X, labels)
    seconds, model = measure.once(partial(fk.kernel_classifier, X, labels, **settings))
    accuracy, loss = np.mean(model.predict(new) == truth), log_loss(truth, model.predict_proba(new))
    X, new = map(model.preprocessor.transform, (X, new))
    grid = {"C": [1, 10, 100], "gamma": np.array([0.25, 1, 4]) / X.shape[1] / X.var()}
    svc_seconds, svc = measure.once(partial(GridSearchCV(SVC(), grid, cv=3, n_jobs=-1).fit, X, labels))
    logistic = LogisticRegressionCV(alphas=[100, 10, 1, 0.1], cv=3, scoring="neg_log_loss", max_iter=500).fit(X, labels)
    row = [f"{name}, {len(labels):,} rows", f"{accuracy:.1%}", f"{svc.score(new, truth):.1%}", duration(seconds)]
    row += [times(svc_seconds / seconds), f"{loss:.3f}", f"{log_loss(truth, logistic.predict_proba(new)):.3f}"]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def classification():
    GridSearchCV(SVC(), {"C": [1, 2]}, n_jobs=-1).fit(*load_digits(return_X_y=True))  # starts its workers
    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    rows = [_classified("digits", digits.data[order] / 16, digits.target[order], preprocess="none")]
    rows.append(_classified("MNIST", *(part[:3000] for part in data.mnist()), preprocess="none"))
    rows += [_classified(source.name, *source.load(5000), missing="impute") for source in tables.LABELLED]
    return table(["Table", "Accuracy", "Tuned SVC's", "Time", "Faster than its search", "Log loss", "Logistic's"], rows)


PARTS = {
    "seen": lambda: f"{len(tables.SEEN)} tables that the rules were developed on:\n\n{regression(tables.SEEN)}",
    "fresh": lambda: f"{len(tables.FRESH)} other tables:\n\n{regression(tables.FRESH)}",
    "noise": noise_columns,
    "many rows": many_rows,
    "classification": classification,
}


def run(only):
    fk.krls(data.normal(1500, 3), data.normal(1500, 1, 1)).summary()  # loads the compiled engine
    return "\n\n".join(part() for name, part in PARTS.items() if wanted(name, only))
