"""The figures hold the numbers that they claim to show."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.estimators import plotting
from tests.support import make_frame, record_reads, write_parts

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed_afterwards():
    yield
    pyplot.close("all")


def drawn(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return figure.axes


def test_coefficients_show_the_table_and_names_stay_text():
    frame = make_frame().rename(columns={"a": r"$\nonsense$"})
    model = sr.LinearRegression().fit(frame, "y")
    (axis,) = drawn(model.plot_coefficients("HC1", data=frame))
    table = model.coef_table("HC1", data=frame)[1:]
    assert_allclose(np.array(axis.collections[0].get_segments())[:, :, 0], table[["ci_low", "ci_high"]])
    (axis,) = sr.Lasso(0.1).fit(frame, "y").plot_coefficients(terms=["b"]).axes
    assert not axis.collections[0].get_segments()
    with pytest.raises(ValueError, match="terms must be among"):
        model.plot_coefficients(terms=["z"])


@pytest.mark.parametrize("model", [sr.RidgeCV(9, cv="gcv"), sr.ElasticNetCV(alphas=9, l1_ratio=[0.2, 1])])
def test_the_path_passes_through_the_fit(model):
    frame = make_frame()
    upper, lower = drawn(model.fit(frame, "y").plot_path())
    alphas, errors = lower.lines[0].get_data()
    assert alphas[errors.argmin()] == model.alpha_
    effects = [line.get_ydata()[errors.argmin()] for line in upper.lines[:3]]
    assert_allclose(sorted(effects), sorted(model.coef_ * frame[["a", "b", "c"]].std(ddof=0)))


def test_residuals_are_binned_in_one_pass(tmp_path, monkeypatch):
    frame = make_frame(5000)
    write_parts(frame, tmp_path)
    model = sr.LinearRegression().fit(tmp_path, "y")
    reads, shown, draw = record_reads(monkeypatch), [], plotting.plot_residuals
    monkeypatch.setattr(plotting, "plot_residuals", lambda *given: shown.extend(given) or draw(*given))
    drawn(model.plot_residuals())
    assert sum(rows for _, rows in reads) == len(frame)
    counts, sums, *edges = shown[:4]
    fitted = model.predict(frame)
    assert (counts == np.histogram2d(fitted, frame["y"] - fitted, edges)[0]).all()
    assert_allclose(sums[1], np.histogram(fitted, edges[0], weights=(frame["y"] - fitted) ** 2)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (sr.SGDRegressor(random_state=0), lambda frame: frame),
        (sr.LinearRegression(), lambda frame: frame.assign(y=frame["a"])),
        (sr.Lasso(1e3), lambda frame: frame.assign(y=0.0)[:3]),
    ],
)
def test_residuals_of_any_model_and_data(model, change):
    frame = change(make_frame())
    figure = model.fit(frame, "y").plot_residuals(frame)
    drawn(figure)
    assert f"{len(frame)} rows" in figure.get_suptitle()
    with pytest.raises(sr.DataError, match="data="):
        model.plot_residuals()


def test_history_shows_errors_and_drift():
    frames = [make_frame(seed=i).assign(y=lambda f, i=i: f["y"] + i * f["b"]) for i in range(4)]
    model = sr.LinearRegression().fit(frames[0], "y")
    assert model.plot_history().axes[0].texts[0].get_text() == "No updates yet"
    for frame in frames[1:]:
        model.partial_fit(frame)
    upper, lower = drawn(model.plot_history())
    assert_allclose(upper.lines[0].get_ydata(), model.history_["rmse_before"])
    assert [text.get_text() for text in lower.get_legend().texts][:2] == ["(mean row)", "b"]
