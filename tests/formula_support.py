"""A mixed table, and statsmodels' formula fits as the oracle."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf


def mixed_frame(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 5, rows),
            "k": rng.integers(1, 7, rows),
            "g": rng.choice(["b", "a", "c"], rows),
            "h": rng.choice(["v", "u"], rows),
            "flag": rng.random(rows) < 0.4,
            "w": rng.uniform(0.2, 3, rows),
        }
    )
    signal = frame.x * (1 + (frame.g == "b")) + np.log(frame.z) + frame.k % 3 + (frame.h == "u") * frame.flag
    return frame.assign(y=10 + signal + rng.normal(size=rows))


def named(model):
    """The coefficients by term, with the intercept unless the model has none."""
    coef = pd.Series(model.coef_, model.terms_, dtype=float)
    return pd.concat([pd.Series({"Intercept": model.intercept_}), coef]) if model.intercept_ else coef


def oracle(formula, frame, weights=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return smf.wls(formula, frame, weights=frame[weights] if weights else 1.0).fit()


def assert_same_terms(model, expected, tolerance=1e-9):
    """Each coefficient, by name. One that happens to be near zero is judged against a thousandth of the largest."""
    actual, expected = named(model), named(expected) if hasattr(expected, "terms_") else expected
    assert sorted(actual.index) == sorted(expected.index)
    floor = tolerance * 1e-3 * expected.abs().max()
    np.testing.assert_allclose(actual[expected.index], expected, rtol=tolerance, atol=floor)


def peak_bytes(job):
    """A job's result, and the most memory that Python and numpy held for it."""
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def write_cut(frame, folder, seed, files=5):
    """The rows in order, cut at random into files and row groups."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    edges = [0, *np.sort(rng.integers(0, len(frame), files - 1)), len(frame)]
    for i in range(files):
        rows_in_group = int(rng.integers(len(frame) // 20 + 1, len(frame) + 1))
        part = frame.iloc[edges[i] : edges[i + 1]]
        part.to_parquet(folder / f"part-{i}.parquet", index=False, row_group_size=rows_in_group)
    return folder
