"""Files that earlier releases saved must open whole and carry on. Never rewrite one: add a folder for a new version.

`python -m tests.test_saved_formats` writes the folder of the current version.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.store.modelfile import FORMAT_VERSION
from tests.support import assert_close

SAVED = Path(__file__).parent / "saved"
FORMULA = "y ~ center(t) + np.log(b) + C(g)*a"
MODELS = {
    "formula": lambda: sr.LinearRegression(formula=FORMULA, missing="drop"),
    "forgetting": lambda: sr.Ridge(lam=0.01, half_life=40, time_column="t"),
    "lasso-cv": lambda: sr.LassoCV(alphas=5, cv=3),
    "gd": lambda: sr.GDRegressor(alpha=0.01),
    "cg": lambda: sr.Ridge(2, solver="cg"),
    "sgd": lambda: sr.SGDRegressor(features=["a", "b", "g"]),
    "sgd-textbook": lambda: sr.SGDRegressor(
        learning_rate=1e-3, average=True, max_iter=2, tol=None, features=["a", "b"]
    ),
}


def rows(start, stop):
    """The same on every numpy, as no random generator is involved."""
    t = np.arange(start, stop)
    frame = pd.DataFrame(
        {"t": t, "a": t * 37 % 11 / 4, "b": 1 + t * 53 % 17 / 8, "g": [["u", "v", "w"][i % 3] for i in t]}
    )
    return frame.assign(y=1 + 2 * frame["a"] - frame["b"] + t % 3 + t * 29 % 13 / 16)


def fitted(name):
    return MODELS[name]().fit(rows(0, 60), *([] if name == "formula" else ["y"]))


def versions():
    return [SAVED / f"version-{number}" for number in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("folder", versions(), ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_predicts_and_updates_like_a_new_one(folder, name):
    saved, new, later = sr.load(folder / f"{name}.streamreg"), fitted(name), rows(60, 90)
    assert (saved.terms_, saved.n_samples_seen_, len(saved.history_)) == (new.terms_, 60, 1)
    assert_close(saved.predict(later), new.predict(later), 1e-8)
    if name != "cg":
        assert_close(saved.partial_fit(later), new.partial_fit(later), 1e-8)


@pytest.mark.parametrize("folder", versions(), ids=lambda folder: folder.name)
def test_saved_sums_keep_their_ledger(folder):
    sums = sr.load(folder / "sums.streamreg")
    assert list(sums.ledger) == ["memory:///trips/0.parquet"]
    assert [source["paths"] for source in sums.sources] == [["memory:///trips"]]
    assert_close(sr.LinearRegression().fit(sums), sr.LinearRegression().fit(rows(0, 60), "y"))


if __name__ == "__main__":
    (folder := versions()[-1]).mkdir(parents=True)
    for name in MODELS:
        fitted(name).save(folder / f"{name}.streamreg")
    rows(0, 60).to_parquet("memory://trips/0.parquet")
    sr.accumulate("memory://trips", "y").save(folder / "sums.streamreg")
