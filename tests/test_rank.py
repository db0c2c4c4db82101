import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from tests.support import assert_close, exact_fit


def fit_with_one_warning(X, y, match, **options):
    with pytest.warns(sr.RankWarning, match=match) as caught:
        model = sr.LinearRegression(**options).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    return model


def test_constant_column_is_named():
    frame = pd.DataFrame({"x": [1, 2, 3], "always": [4, 4, 4]})
    model = fit_with_one_warning(frame, [3, 5, 7], "of 'always' are")
    assert (model.coef_.tolist(), model.intercept_, model.rank_) == ([2, 0], 1, 1)


@pytest.mark.parametrize("rows", [50, 100_000])
@pytest.mark.parametrize("ratio", [2, 0.1, 1e12])
def test_a_multiple_shares_by_norm_and_leaves_others_alone(rows, ratio):
    a, c, noise = np.random.default_rng(0).normal(size=(3, rows))
    c, y = 1e-8 * c, a + c + noise
    model = fit_with_one_warning(pd.DataFrame({"a": a, "b": ratio * a, "c": c}), y, "of 'a', 'b' are")
    alone = sr.LinearRegression().fit(np.column_stack([a, c]), y)
    share = alone.coef_[0] / (1 + ratio**2)
    np.testing.assert_allclose(model.coef_, [share, share * ratio, alone.coef_[1]], rtol=1e-10)
    assert model.rank_ == 2


@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(2, 40), st.integers(1, 40), st.booleans())
@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
def test_minimum_norm_matches_the_pseudoinverse(seed, rows, width, rank, intercept):
    rng = np.random.default_rng(seed)
    X = (rng.integers(-9, 9, (rows, rank)) @ rng.integers(-9, 9, (rank, width))).astype(float)
    y = rng.normal(size=(rows, 2))
    centred = X - X.mean(axis=0) * intercept
    model = sr.LinearRegression(fit_intercept=intercept).fit(X, y)
    assert model.rank_ == np.linalg.matrix_rank(centred, rtol=1e-11)
    assert_close(model.coef_, (np.linalg.pinv(centred, rtol=1e-11) @ y).T, 1e-9)


def test_float32_rank_does_not_depend_on_the_row_count():
    X = (np.random.default_rng(0).normal(size=(1_000_000, 2)) * [1, 0.01]).astype(np.float32)
    sums = sr.accumulate(X, X @ [1.0, 100.0])
    for _ in range(3):
        model = sr.LinearRegression().fit(sums)
        assert model.rank_ == 2
        assert_close(model.coef_, [1, 100])
        sums = sum([sums] * 100)


def test_a_sum_rounded_to_float32_is_dependent():
    X = np.random.default_rng(0).normal(5, 1, (50_000, 3)).astype(np.float32)
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    model = fit_with_one_warning(X, X[:, 3] + X[:, 2], "of 'x0', 'x1', 'x3' are")
    assert_close(model.coef_, [1 / 3, 1 / 3, 1, 2 / 3], 1e-6)


@pytest.mark.parametrize("alpha", [1e-9, 1e-3, 10])
def test_ridge_on_dependent_columns_is_exact_and_quiet(alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, 12))
    y = rng.normal(size=8)
    model = sr.Ridge(alpha).fit(X, y)
    assert_close(model, exact_fit(X, y, alpha=alpha), 1e-13)
    assert model.rank_ == 7


def test_one_row():
    model = fit_with_one_warning([[1.0, 2.0]], [3.0], "only 1 rows")
    assert (model.coef_.tolist(), model.intercept_, model.rank_) == ([0, 0], 3, 0)
