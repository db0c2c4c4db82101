"""The pure parts of the gradient methods, against loops and decompositions written out here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse as sp

from streamreg.solvers import textbook
from streamreg.solvers.conjugate import ConjugateGradients, Objective
from streamreg.solvers.products import Multiplier, Product, Query
from streamreg.solvers.rows import Rows
from streamreg.solvers.schedule import Schedule
from streamreg.solvers.sketch import NARROW, Sketcher, sketch_gram


def blocks(x, y, weights=None, size=50, dense=None):
    dense = x.shape[1] if dense is None else dense
    for first in range(0, len(y), size):
        rows = slice(first, first + size)
        sparse = sp.csr_array(x[rows, dense:]) if dense < x.shape[1] else None
        yield Rows(x[rows, :dense], sparse, y[rows], None if weights is None else weights[rows])


def survey(parts, intercept=True, planned=0):
    folded = Sketcher(intercept, planned, np.random.default_rng(0))
    for rows in parts:
        folded.add(rows)
    return folded.total()


def conjugate_gradients(parts, penalty, start, intercept=True, planned=0):
    sketch = survey(parts, intercept, planned)

    def measure(coef, fitted):
        multiplier = Multiplier(Query(coef, fitted, sketch.mean, sketch.target_mean))
        for rows in parts:
            multiplier.add(rows)
        return Product(*(sums / sketch.weight for sums in multiplier.total()))

    solver = ConjugateGradients(Objective(sketch, penalty, measure), start, 1e-10)
    search = solver.begin(sum(map(len, parts)))
    for passes in range(300):
        if solver.finished(search):
            return solver.coef(search), passes
        search = solver.step(search)
    raise AssertionError("no convergence")


def nearest_minimiser(x, y, weights, penalty, start, intercept=True):
    if intercept:
        x, y = x - np.average(x, 0, weights), y - np.average(y, 0, weights)
    root = np.sqrt(weights / weights.sum())[:, None]
    stacked = np.vstack([root * x, np.sqrt(penalty) * np.eye(x.shape[1])]) if penalty else root * x
    wanted = np.vstack([root * y, np.zeros_like(start)]) if penalty else root * y
    return start + np.linalg.lstsq(stacked, wanted - stacked @ start, rcond=1e-10)[0]


@given(
    st.integers(0, 999),
    st.sampled_from([6, NARROW + 5]),
    st.integers(0, 6),
    st.integers(7, 90),
    st.booleans(),
)
def test_a_survey_has_the_exact_moments_however_the_rows_are_cut(seed, width, dense, size, intercept):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 2, (80, width)) * (rng.random((80, width)) < 0.6)
    y, weights = rng.normal(5, 1, (80, 2)), rng.uniform(0.1, 3, 80)
    sketch = survey(blocks(x, y, weights, size, dense), intercept)
    x0, y0 = x - intercept * np.average(x, 0, weights), y - intercept * np.average(y, 0, weights)
    np.testing.assert_allclose(sketch.mean, (x - x0)[0], atol=1e-12)
    np.testing.assert_allclose(sketch.squares, weights @ x0**2, rtol=1e-11)
    np.testing.assert_allclose(sketch.cross, (weights * x0.T) @ y0, atol=1e-9)


def test_a_sketched_covariance_is_close_and_misses_no_rare_row():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(64_001, 3)), np.arange(64_001) == 777])
    gram = sketch_gram(Rows(x, None, x[:, :1]), 16, rng)
    ratios = np.linalg.eigvals(np.linalg.solve(x.T @ x, gram)).real
    assert ratios.min() > 0.85
    assert ratios.max() < 1.15


@given(
    st.integers(0, 999),
    st.integers(2, 60),
    st.integers(3, 30),
    st.sampled_from([0, 0.1]),
    st.booleans(),
    st.booleans(),
)
def test_conjugate_gradients_reach_the_minimiser_nearest_the_start(seed, n, width, penalty, intercept, at_zero):
    rng = np.random.default_rng(seed)
    x = rng.normal(2, 1, (n, width)) * 10 ** rng.uniform(-1, 1, width)
    x[:, 1], x[:, 2] = 3 * x[:, 0], 0.1
    y, weights = rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n)
    start = rng.normal(size=(width, 2)) * (not at_zero)
    parts = list(blocks(x, y, weights, 17, dense=rng.integers(width + 1)))
    coef, _ = conjugate_gradients(parts, penalty, start, intercept)
    np.testing.assert_allclose(coef, nearest_minimiser(x, y, weights, penalty, start, intercept), atol=1e-8)


def test_conjugate_gradients_find_what_the_sketch_missed():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.eye(640)[:, :30], rng.normal(size=640)])
    y = rng.normal(size=(640, 1))
    start = np.zeros((31, 1))
    coef, _ = conjugate_gradients(list(blocks(x, y, size=640)), 0, start, planned=10**9)  # 10 sums in all
    np.testing.assert_allclose(coef, nearest_minimiser(x, y, np.ones(640), 0, start), atol=1e-7)


@pytest.mark.parametrize("collinear", [False, True])
def test_wide_uneven_columns_take_few_passes_and_keep_the_minimum_norm(collinear):
    rng = np.random.default_rng(0)
    n, width = 20_000, NARROW + 2
    scales = 10 ** rng.uniform(-3, 3, width)
    x = sp.random_array((n, width), density=0.01, rng=rng, data_sampler=rng.standard_normal).tocsc()
    truth = rng.normal(size=width) / scales
    x = x @ sp.diags_array(scales)
    if collinear:
        x = sp.hstack([x, 2 * x[:, [0]]])
        truth = np.append(truth, 2 * truth[0])  # in the ratio of the columns, as the minimum norm has it
        scales = np.append(scales, scales[0])
    parts = [Rows(np.zeros((n, 0)), sp.csr_array(x), (x @ truth + 1)[:, None])]
    coef, passes = conjugate_gradients(parts, 0, np.zeros((len(truth), 1)))
    np.testing.assert_allclose(coef[:, 0] * scales, truth * scales, atol=1e-8)
    assert passes < (70 if collinear else 40)


@given(
    st.integers(0, 999),
    st.sampled_from([1, 3, 64, 100, 1000]),
    st.integers(0, 4),
    st.sampled_from([0, 0.01, 9]),
    st.sampled_from([0, 0.5]),
    st.sampled_from([None, 0, 2]),
)
def test_plain_sgd_takes_the_textbook_steps(seed, batch, dense, penalty, power, unaveraged):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(230, 4)) * (rng.random((230, 4)) < 0.7), rng.normal(2, 1, (230, 2))
    start = rng.normal(size=(5, 2))
    walk = textbook.Walk(start, np.zeros((5, 2)))
    coef, intercept, iterates = start[:4], start[4], []
    for _ in range(2):
        epoch = textbook.Epoch(walk, Schedule(0.03, power), penalty, True, batch, False, unaveraged, 1)
        lane = textbook.Lane(epoch, rng)
        for rows in blocks(x, y, size=47, dense=dense):
            lane.add(rows)
        walk, _ = textbook.conclude(epoch, lane.total())
        for first in range(0, 230, batch):
            rows, rate = x[first : first + batch], 0.03 / (1 + len(iterates)) ** power
            residuals = rows @ coef + intercept - y[first : first + batch]
            coef = coef - rate * (2 * rows.T @ residuals / len(rows) + 2 * penalty * coef)
            intercept = intercept - rate * 2 * residuals.mean(axis=0)
            iterates.append(np.vstack([coef, intercept]))
    averaged = iterates[unaveraged:] if unaveraged is not None else []
    np.testing.assert_allclose(np.vstack(walk.parameters()), np.mean(averaged or iterates[-1:], axis=0), atol=1e-10)
