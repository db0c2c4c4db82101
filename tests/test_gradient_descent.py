"""GDRegressor, and what it shares with SGDRegressor and solver="cg"."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import streamreg as sr
from tests.support import assert_close, exact_fit, frame_fit, make_frame, parameters, record_reads, write_parts

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

DESCENTS = {
    "gd": sr.GDRegressor,
    "gd by passes": lambda **options: sr.GDRegressor(solver="passes", **options),
    "sgd": sr.SGDRegressor,
    "sgd by single rows": lambda **options: sr.SGDRegressor(batch_size=1, **options),
}
CG = {"cg": lambda alpha=0, **options: sr.Ridge(lam=alpha, solver="cg", **options)}
each_descent = pytest.mark.parametrize("make", DESCENTS.values(), ids=DESCENTS)
each_method = pytest.mark.parametrize("make", (DESCENTS | CG).values(), ids=DESCENTS | CG)


def deficient(kind, make):
    rng = np.random.default_rng(1)
    wide = 200 if make is sr.GDRegressor else 2100  # its sums take the same path at any width
    rows, columns = {"few rows": (20, 50), "few rows, wide": (30, wide), "collinear": (40_000, 6)}[kind]
    X = rng.normal(3, 1, (rows, columns)) * 10 ** rng.uniform(-1, 1, columns)
    X[:, 1], X[:, 2], X[:, 3] = 1000 * X[:, 0], X[:, 4] - X[:, 5], 0.1
    return X, X @ rng.normal(size=columns) + 7


def nearest_minimiser(X, y, start):
    centred = X - X.mean(axis=0)
    return start + np.linalg.lstsq(centred, y - y.mean() - centred @ start, rcond=1e-11)[0]


@each_method
@pytest.mark.parametrize("kind", ["few rows", "few rows, wide", "collinear"])
def test_from_zero_the_minimum_norm_is_reached(make, kind):
    X, y = deficient(kind, make)
    assert_close(make().fit(X, y).coef_, nearest_minimiser(X, y, np.zeros(X.shape[1])), 1e-6)


@each_descent
@pytest.mark.parametrize("kind", ["few rows", "few rows, wide", "collinear"])
def test_the_null_space_part_of_the_start_is_kept(make, kind):
    X, y = deficient(kind, make)
    start = np.random.default_rng(2).normal(size=X.shape[1])
    assert_close(make().fit(X, y, coef_init=start).coef_, nearest_minimiser(X, y, start), 1e-6)


@each_method
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_penalty_and_several_targets(make, intercept):
    rng = np.random.default_rng(3)
    X = rng.normal(5, 1, (300, 4)) * [1e-3, 1, 1e3, 1]
    y, weights = X @ rng.normal(size=(4, 2)) + rng.normal(size=(300, 2)), rng.integers(0, 4, 300) / 2
    model = make(alpha=0.25, fit_intercept=intercept).fit(X, y, weights)
    for target in range(2):
        expected = exact_fit(X, y[:, target], weights, 0.25 * weights.sum(), intercept)
        assert_close(np.append(model.intercept_[target], model.coef_[target]), expected, 1e-8)
    errors = np.average((model.predict(X) - y) ** 2, 0, weights).sum()
    assert model.loss_history_[-1] == pytest.approx(errors + 0.25 * np.sum(model.coef_**2), rel=1e-7)
    assert model.converged_
    assert len(model.loss_history_) == model.n_iter_


@each_method
def test_categories_and_missing_values(make, tmp_path):
    frame = make_frame(600).assign(zone=np.repeat(list("cab"), 200), lane=np.tile(["x", "y", None], 200))
    frame["y"] += frame["zone"].map({"a": 0, "b": 4, "c": -2})
    write_parts(frame, tmp_path)
    model = make(missing="drop").fit(tmp_path, "y")
    table = pd.get_dummies(frame.dropna(), drop_first=True, prefix_sep="[T.").astype(float)
    columns = [term.rstrip("]") for term in model.terms_]
    assert_close(model, exact_fit(table[columns], table["y"]), 1e-8)
    assert (model.n_samples_seen_, model.n_samples_dropped_) == (400, 200)


def test_a_large_category_stays_a_diagonal():
    rng = np.random.default_rng(0)
    frame = make_frame(9000).assign(shop=pd.Categorical(np.arange(9000) % 2200))
    frame["y"] += rng.normal(size=2200)[frame["shop"]]
    assert_close(sr.GDRegressor(alpha=1e-4).fit(frame, "y"), sr.Ridge(lam=1e-4).fit(frame, "y"), 1e-8)


@pytest.mark.parametrize("solver", ["direct", "passes"])
@pytest.mark.parametrize(("normalised", "schedule"), [(False, "constant"), (True, "constant"), (True, "invscaling")])
def test_a_number_gives_the_textbook_iterates(solver, normalised, schedule):
    frame = make_frame(50)
    X, y = frame[["a", "b", "c"]].to_numpy(), frame["y"].to_numpy()
    coef, intercept, losses = np.array([1.0, 0, -1]), 0.5, []
    options = {"normalize_gradient": normalised, "schedule": schedule, "solver": solver}
    model = sr.GDRegressor(0.1, learning_rate=0.02, max_iter=25, tol=None, **options)
    model.fit(X, y, coef_init=coef, intercept_init=intercept)
    for step in range(1, 26):
        residuals = X @ coef + intercept - y
        gradient = np.append(2 * residuals.mean(), 2 / 50 * X.T @ residuals + 2 * 0.1 * coef)
        rate = 0.02 / (np.linalg.norm(gradient) if normalised else 1) / (step**0.5 if schedule != "constant" else 1)
        intercept, coef = intercept - rate * gradient[0], coef - rate * gradient[1:]
        losses.append(np.mean((X @ coef + intercept - y) ** 2) + 0.1 * coef @ coef)
    assert_close(model, [intercept, *coef], 1e-12)
    assert_close(model.loss_history_, losses, 1e-12)


def test_any_number_of_steps_costs_one_pass_and_updates_are_exact(tmp_path, monkeypatch):
    frame = make_frame()
    first, *_ = write_parts(frame, tmp_path)
    reads = record_reads(monkeypatch)
    model = sr.GDRegressor(learning_rate=0.03, max_iter=9000, tol=1e-7).fit(first, "y").partial_fit(tmp_path)
    assert model.n_iter_ > 1000
    assert sum(rows for _, rows in reads) == len(frame)
    assert_close(model, frame_fit(frame), 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        sr.GDRegressor(max_iter=2),
        sr.GDRegressor(schedule="invscaling", power_t=0.01),
        sr.GDRegressor(solver="passes"),
        sr.SGDRegressor(),
        sr.SGDRegressor(batch_size=1, max_iter=1),
        sr.SGDRegressor(batch_size=200),
    ],
    ids=str,
)
@pytest.mark.parametrize("rate", [0.05, 1e300])
def test_divergence_is_an_error_that_leaves_the_model_as_it_was(model, rate):
    frame = make_frame()
    model.set_params(learning_rate=1e-4, tol=None, max_iter=min(model.max_iter, 50)).fit(frame, "y")
    before = parameters(model)
    model.set_params(learning_rate=rate, tol=1e-4)
    with pytest.raises(sr.DivergenceError, match='learning_rate="auto"'):
        model.fit(frame, "y")
    np.testing.assert_array_equal(parameters(model), before)


@pytest.mark.parametrize(
    "model",
    [
        sr.GDRegressor(learning_rate=1e-4, max_iter=5),
        sr.SGDRegressor(learning_rate=1e-4, max_iter=5),
        sr.SGDRegressor(max_iter=1),
        sr.Ridge(solver="cg", max_iter=2),
    ],
    ids=str,
)
def test_ending_short_of_tol_is_said(model):
    X = sparse.random_array((200, 2500), density=0.01, rng=0)
    with pytest.warns(ConvergenceWarning, match="short of tol"):
        model.fit(X, np.arange(200.0))
    assert not model.converged_
    assert model.n_iter_ == model.max_iter


@each_method
def test_constant_features_and_targets_give_no_nan(make):
    assert_close(make().fit(np.full((5, 2), 0.1), np.arange(5.0)), [2, 0, 0])
    assert_close(make().fit(np.eye(3), [4.0, 4, 4]), [4, 0, 0, 0])
    assert_close(make().fit([[1.0, 2]], [3.0]), [3, 0, 0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sr.GDRegressor(learning_rate=-1), "learning_rate must be"),
        (sr.GDRegressor(normalize_gradient=True), "needs a number"),
        (sr.GDRegressor(alpha=np.nan), "alpha must be"),
        (sr.SGDRegressor(batch_size=0), "batch_size must be"),
        (sr.SGDRegressor(schedule="invscaling"), "needs a number"),
        (sr.SGDRegressor(max_iter=0), "max_iter must be"),
        (sr.LinearRegression(solver="qr"), "solver must be"),
        (sr.Ridge(solver="cg", half_life=3), "needs the sums"),
    ],
    ids=str,
)
def test_bad_parameters_are_refused_before_any_reading(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit("no/such/folder", "y")


@each_descent
def test_a_start_of_the_wrong_shape_is_refused(make):
    with pytest.raises(sr.DataError, match=r"shape \(3,\)"):
        make().fit(make_frame(), "y", coef_init=[1, 2])


@each_method
def test_nearly_dependent_columns_are_told_apart(make):
    rng = np.random.default_rng(0)
    X = rng.normal(1e7, 1, (2000, 3))
    y = X @ [1, 2, 3] + rng.normal(size=2000)
    assert_close(make(fit_intercept=False).fit(X, y), exact_fit(X, y, intercept=False), 1e-5)


@each_method
def test_columns_that_differ_by_float32_rounding_alone_are_dependent(make):
    a = np.random.default_rng(0).normal(size=2000)
    X = (np.column_stack([a, 3 * a]) + 100).astype(np.float32)
    y = 10 * a + np.sin(np.arange(2000))
    assert_close(make().fit(X, y).coef_, np.polyfit(a, y, 1)[0] * np.array([0.1, 0.3]), 1e-5)


@each_method
def test_a_model_with_no_features_is_the_mean(make):
    frame = make_frame()
    assert_close(make(formula="y ~ 1").fit(frame), [frame["y"].mean()])
