import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg as sr
from streamreg.design.design import Design
from tests.formula_support import mixed_frame
from tests.support import record_reads

FRAME = mixed_frame(60)
MANY = " + ".join(f"I(x + {i})" for i in range(200))

NOT_ROW_BY_ROW = [
    "I(x - x.mean())",
    "I(x - np.mean(x))",
    "np.cumsum(x)",
    "np.sort(x)",
    "I(x.shift(1))",
    "I(x / max(x))",
]
CODE = [
    "open('made', 'w')",
    "I(__import__('os').mkdir('made'))",
    "np.save('made', x)",
    "I(x.to_csv('made'))",
    "I([open('made', 'w') for i in x])",
    "I((lambda: open('made', 'w'))())",
    "I(f\"{open('made', 'w')}\")",
    "C(g, Treatment(open('made', 'w')))",
    "bs(x, df=open('made', 'w'))",
    "np.log(x, out=open('made', 'w'))",
    "{open('made', 'w')}",
    "Q(open('made', 'w'))",
]


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        *((f"y ~ {term}", "is not allowed.*center") for term in NOT_ROW_BY_ROW),
        ("", "empty"),
        ("y ~", "the formula cannot use"),
        ("y ~ x +", "the formula cannot use"),
        ("y ~ np.log(x", "the formula cannot use"),
        ("y ~ my column", "backticks"),
        ("y ~ np.log(x y)", "syntax"),
        ("y ~ x | g", r"C\(column\)"),
        ("y ~ x ~ z", "the formula cannot use"),
        ("y ~ 0", "nothing to fit"),
        ("y ~ 2*x", r"I\(2 \* x\)"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"x\*\*2"),
        ("y ~ I(3)", "no column"),
        ("y ~ xx", "'xx'.* absent"),
        ("y ~ . - xx", "'xx'.* absent"),
        ("y ~ np.log(g)", "'g' holds text"),
        ("y ~ I(x == 'a')", "Remove the quotes"),
        ("y ~ I('a' * 9**9)", "quoted text"),
        ("y ~ I((x > 0) + flag)", "could mean either"),
        ("y ~ C(g, Sum)", "Treatment"),
        ("y ~ I(C(g))", "outermost"),
        ("y ~ np.log(poly(x, 2))", "several columns"),
        ("y ~ bs(x)", "df must be"),
        ("y ~ bs(x, dof=4)", "its options are: df, knots"),
        ("y ~ y + x", "is the target"),
        ("g ~ x", "column of numbers"),
        ("y/z ~ x", "left side"),
        ("x + z", "y is None"),
        ("y ~ poly(x, 10**9)", "written out"),
        ("y ~ poly(x, 1000000000)", "from 1 to 12"),
        ("y ~ x" + " + x" * 20_000, "longer than"),
        ("y ~ " + "x + (" * 2000 + "z" + ")" * 2000, "nested"),
        ("y ~ x" + ":x" * 5000, "nested"),
        ("y ~ I(" + "-" * 4000 + "x)", "nested|syntax"),
        ("y ~ I(" + "0 < (" * 40 + "x" + ") < 2" * 40 + ")", "nested"),
        (f"y ~ ({MANY})**40", "more than 10,000 terms"),
        ("y ~ " + "*".join(f"I(x + {i})" for i in range(40)), "more than 8 variables"),
        ("y ~ bs(x, 200):bs(z, 200):bs(w, 200):g", "numeric columns"),
        ("y ~ (" + " + ".join(f"I(x > {i})" for i in range(30)) + ")**2", "cross categories"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_formula_is_refused_before_any_row_is_read(monkeypatch, formula, reason):
    reads = record_reads(monkeypatch)
    with pytest.raises(sr.DataError, match=reason) as refused:
        sr.LinearRegression(formula=formula).fit(FRAME)
    assert len(str(refused.value)) < 800
    assert not reads


@pytest.mark.parametrize("code", CODE)
def test_code_never_runs_from_a_formula_or_a_saved_design(tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sr.DataError, match="the formula cannot use"):
        sr.LinearRegression(formula=f"y ~ {code}").fit(FRAME)
    saved = json.dumps(sr.accumulate(FRAME, formula="y ~ np.log(z)").design.state())
    with pytest.raises(sr.DataError, match="the formula cannot use"):
        Design.from_state(json.loads(saved.replace('"np.log(z)"', json.dumps(code))))
    assert not list(tmp_path.iterdir())


def test_a_model_file_whose_term_was_replaced_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = sr.LinearRegression(formula="y ~ np.log(z)").fit(FRAME)
    object.__setattr__(model.moments_.design.variables["np.log(z)"], "name", CODE[0])
    model.save("model")
    with pytest.raises(sr.DataError, match="is not allowed"):
        sr.load("model")
    assert not (tmp_path / "made").exists()


def test_a_huge_power_is_an_infinite_value_and_no_long_computation():
    with pytest.raises(sr.DataError, match="infinite"):
        sr.LinearRegression(formula="y ~ I(x + 9**9**9**9)").fit(FRAME)


def test_options_that_contradict_a_formula():
    with pytest.raises(ValueError, match="not both"):
        sr.LinearRegression(formula="y ~ x", features=["x"]).fit(FRAME)
    with pytest.raises(sr.DataError, match="y gives another"):
        sr.LinearRegression(formula="y ~ x").fit(FRAME, "z")
    with pytest.raises(sr.DataError, match="nothing to fit"):
        sr.LinearRegression(formula="y ~ 1", fit_intercept=False).fit(FRAME)


PIECES = [
    *"xzg+-*/:~|()[]{}`'\",.10^%><& \n\\",
    "**",
    "I(",
    "C(",
    "Q(",
    "np.log(",
    "bs(",
    "scale(",
    "flag",
    "df=4",
    "%in%",
]


@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_gives_a_fit_or_a_data_error(text):
    with contextlib.suppress(sr.DataError):
        assert sr.LinearRegression(formula=f"y ~ {text}").fit(FRAME).n_samples_seen_ == len(FRAME)
