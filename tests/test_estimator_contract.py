"""What every estimator owes its users. A new public estimator is picked up by itself."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamreg as sr

ESTIMATORS = [getattr(sr, name) for name in sr.__all__ if hasattr(getattr(sr, name), "fit")]


@parametrize_with_checks([estimator() for estimator in ESTIMATORS])
@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)
