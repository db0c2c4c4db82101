"""CSV as people and spreadsheets write it: the same fit as a clean file's, or an error that names the cause."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg as sr
from streamreg.sources.delimited import duck, text
from tests.support import assert_close, frame_fit, make_frame, record_reads


def trips(rows=40):
    rng = np.random.default_rng(0)
    columns = {
        "zone": rng.choice(["north", "süd", "far, east", "NA"], rows),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 200, rows), "D"),
        "km": rng.normal(5, 3, rows).round(2),
        "count": rng.integers(1, 5000, rows),
        "paid": rng.random(rows) < 0.5,
        "y": rng.normal(3000, 1500, rows).round(2),
    }
    return pd.DataFrame(columns)


def csv(frame=None, **options):
    return (trips() if frame is None else frame).to_csv(**{"index": False, **options})


def grouped(marks):
    frame, table = trips(), str.maketrans(",.", marks)
    return frame.assign(**{name: [f"{v:,}".translate(table) for v in frame[name]] for name in ("km", "count", "y")})


def fit(source, **options):
    return sr.LinearRegression(**options).fit(source, "y")


def assert_same_fit(source, frame):
    model, expected = fit(source), fit(frame)
    assert (model.terms_, model.n_samples_seen_) == (expected.terms_, len(frame))
    assert_close(model, expected, 1e-12)


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(text, "_SAMPLE_CHARACTERS", 100)


SAME = {
    "clean": csv(),
    "tabs": csv(sep="\t"),
    "excel": "\ufeff" + csv(lineterminator="\r\n", date_format="%m/%d/%Y").replace("True", "TRUE"),
    "german": "sep=;\r\n" + csv(grouped(".,"), sep=";", lineterminator="\r\n", date_format="%d.%m.%Y"),
    "french": csv(grouped("\u202f,"), sep=";", date_format="%d/%m/%Y"),
    "decimal comma": csv(sep=";", decimal=","),
    "quoted decimal comma": csv(decimal=","),
    "thousands": csv(grouped(",."), date_format="%d %b %Y"),
    "old mac": csv(lineterminator="\r"),
    "mixed line breaks": csv().replace("\n", "\r\n", 9),
    "titles and blank rows": "Trips,,,,,\nExported,2024-05-01,,,,\n,,,,,\n" + csv() + ",,,,,\n\n",
    "bare title": "Trips, all zones\n\n" + csv(sep=";"),
    "unnamed index": csv(index=True),
    "empty last column": csv().replace("\n", ",\n"),
    "spaces": csv(sep=";").replace(";", " ; "),
    "one accent typed otherwise": csv().replace("ü", "u\u0308", 1),
    "zoned times": csv(trips().assign(day=trips().day.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"))),
}


@pytest.mark.parametrize("variant", SAME)
def test_spreadsheet_files_give_the_same_fit(write, variant):
    assert_same_fit(write(SAME[variant]), trips())


ROWS = "".join(f"{i},{i * i % 7}.5\n" for i in range(1, 60))
TOTAL = trips()[["km", "count", "y"]].sum()
REFUSED = {
    "text after the sample": (f"x,y\n{ROWS}7,oops\n", "'y'.*line 61.*'oops'"),
    "text among integers": (f"x,y\n{ROWS}12 km,1\n", "'x'.*row 60.*'12 km'"),
    "late decimal comma": (f"x,y\n{ROWS}".replace(",", ";") + "7;1,5\n", "'1,5'.*decimal="),
    "late leading zero": (f"x,y\n{ROWS}01234,1\n", "'01234'.*leading zero"),
    "leading zeros": (f"x,y\n01234,1\n{ROWS}", "'x'.*text that is mostly numbers"),
    "thousands or fraction": ('x,y\n1,"1,234"\n2,"987"\n3,"5,000"\n', "'1,234'.*decimal="),
    "fraction or thousands": ("x;y\n1;1.234\n2;987\n3;5.000\n", "'1.234'.*decimal="),
    "day or month": ("x,y\n01/02/2024,1\n03/04/2024,2\n", "'01/02/2024'.*%d/%m/%Y.*%m/%d/%Y"),
    "short years": ("x,y\n13/02/24,1\n14/04/24,2\n", "'13/02/24'.*date_format="),
    "no such date": ("x,y\n2024-01-05,1\n2024-02-31,2\n", "'2024-02-31'"),
    "currency": ("x,y\n1,$5\n2,$7\n", r"'\$5'"),
    "totals by name": (csv() + "Total,,,,,\n", "'Total'.*row of totals"),
    "totals by value": (csv() + f"Gesamt,,{TOTAL.km:.2f},{TOTAL['count']:.0f},,{TOTAL.y:.2f}\n", "row of totals"),
    "a note below": (csv() + "Source: ours\n", "line 42 has fewer cells"),
    "a long row": (f"x,y\n{ROWS}1,2,3\n{ROWS}", "line 61 has more cells"),
    "rows longer than the header": ("x,y\n1,2\n3,4,5\n6,7,8\n9,10,11\n", "line 3 has more cells"),
    "an unclosed quote": (f'x,y\n{ROWS}"1,2\n{ROWS}', "quote"),
    "no header": (ROWS, "no header.*names="),
    "a repeated name": ("x,x,y\n1,2,3\n", "several columns called 'x'"),
    "another encoding": (csv().encode("cp1252"), "encoding="),
    "a late other encoding": (("x,y\n" + "a,1.5\nb,2.5\n" * 2000 + "ü,1\n").encode("cp1252"), "encoding="),
    "utf-16": (csv().encode("utf-16"), "encoding="),
    "empty": ("", "no rows"),
    "header only": ("x,y\n", "no rows"),
}


@pytest.mark.parametrize("variant", REFUSED)
def test_what_is_unclear_or_broken_is_named(write, short_sample, variant):
    content, message = REFUSED[variant]
    with pytest.raises(sr.DataError, match=message):
        fit(write(content), missing="drop")


@pytest.mark.parametrize(
    ("content", "options", "x"),
    [
        ("x;y\n1.234;1\n5.000;2\n", {"decimal": ","}, [1234, 5000]),
        ("x;y\n1.234;1\n5.000;2\n", {"decimal": "."}, [1.234, 5]),
        ("x,y\n01/02/70,1\n02/01/70,2\n", {"date_format": "%d/%m/%y"}, [31 * 86400, 86400]),
        ("x,y\n01,1\n02,2\n", {"types": {"x": "number"}}, [1, 2]),
        ("x,y\n-999,7\n?,7\n4,1\n6,2\n", {"nulls": ["-999", "?"]}, [4, 6]),
        ("4,1\n6,2\n", {"names": ["x", "y"]}, [4, 6]),
        ("x:y\n4:1\n6:2\n", {"delimiter": ":"}, [4, 6]),
        ("x,y\n4,1\n6,2\n9,9\n", {"filters": [("y", "<", 3)]}, [4, 6]),
        ("é\tx\ty\nü\t4\t1\nü\t6\t2\n".encode("utf-16"), {"encoding": "utf-16"}, [4, 6]),
        ("n,x,y\nTexaco,4,1\nTotal,6,2\n", {"totals": "keep"}, [4, 6]),
    ],
)
def test_options_settle_it_and_are_remembered(write, tmp_path, content, options, x):
    path = write(content)
    fit(sr.read_csv(path, **options), features=["x"], missing="drop").save(tmp_path / "model")
    os.utime(path, (1, 1))
    slope = 1 / (x[1] - x[0])
    assert_close(sr.load(tmp_path / "model").refresh(), [1 - slope * x[0], slope])


def test_fractions_after_whole_numbers_are_not_rounded(write, short_sample):
    frame = pd.DataFrame({"x": [*range(50), 0.5, 1e-3], "y": [*range(0, 100, 2), 7.25, 3]})
    assert_same_fit(write(csv(frame, float_format="%g")), frame)


def test_keys_come_out_as_written(write, tmp_path):
    path = write(f"zip,id,long,x,y\n01234,{2**59 + 1},{10**30},1,2\n1234,7,1,2,5\n")
    fit(path, features=["x"]).predict_to(path, tmp_path / "out", keys=["zip", "id", "long"])
    found = pd.read_parquet(tmp_path / "out").drop(columns="prediction").to_dict("list")
    assert found == {"zip": ["01234", "1234"], "id": [2**59 + 1, 7], "long": [str(10**30), "1"]}


@settings(max_examples=15)
@given(
    labels=st.lists(st.text("ab,;\t\"'#|\\\n", max_size=4).map("<{}>".format), min_size=3, max_size=8),
    numbers=st.lists(st.floats(allow_nan=False), min_size=8, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
)
def test_what_pandas_writes_reads_back_exactly(tmp_path_factory, labels, numbers, delimiter):
    folder = tmp_path_factory.mktemp("csv")
    frame = pd.DataFrame({"it's": labels, 'x" --': [0.25, *numbers][: len(labels)]})
    frame.to_csv(folder / "o'[1].csv", sep=delimiter, index=False)
    sr.convert(sr.read_csv(folder / "o'[1].csv", totals="keep"), folder / "out")
    assert pd.read_parquet(folder / "out").to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz", "zip"])
def test_compressed_files_are_read_whole_or_not_at_all(tmp_path, short_sample, suffix):
    frame, path = make_frame(5000), tmp_path / f"data.tsv.{suffix}"
    if suffix == "zst":
        with pa.CompressedOutputStream(path, "zstd") as stream:
            stream.write(csv(frame, sep="\t").encode())
    else:
        frame.to_csv(path, sep="\t", index=False)
    assert_same_fit(path, frame)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(sr.DataError, match=f"cannot read.*{path.name}"):
        fit(path)


def test_a_zip_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.csv.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, csv())
    with pytest.raises(sr.DataError, match="holds 2 files"):
        fit(tmp_path / "data.csv.zip")


def test_a_folder_of_files_written_in_different_ways(write, client):
    frame = trips(90)
    write(csv(frame[:0]), "in/0.csv")
    write("", "in/1.csv")
    write(csv(frame[:40]), "in/2.csv")
    write("About these files", "in/README.txt")
    path = write(csv(frame[40:].iloc[:, ::-1], sep=";", decimal=","), "in/3.CSV")
    assert_same_fit(path.parent, frame)


def test_a_file_that_is_being_written_is_not_counted(write):
    frames = [make_frame(seed=seed) for seed in range(2)]
    folder = write(csv(frames[0]), "in/0.csv").parent
    model, content = fit(folder), csv(frames[1])
    with open(folder / "1.csv", "w") as writer:
        writer.write(content[:-8])  # inside the last number, so that it still parses
        writer.flush()
        with pytest.raises(sr.DataError, match="1.csv is still being written"):
            model.partial_fit()
        with pytest.warns(sr.SkippedWarning):
            model.partial_fit(unreadable="skip")
        assert model.n_samples_seen_ == 200
        writer.write(content[-8:-1])  # a finished file needs no last line break
    assert_close(model.partial_fit(), frame_fit(pd.concat(frames)))


def test_a_writer_that_pauses_after_a_whole_line(write):
    path = write(csv(make_frame()))
    with path.open("a") as file:
        assert fit(path).n_samples_seen_ == 200
        pause = [sys.executable, "-c", "import sys; sys.stdin.read()"]
        writer = subprocess.Popen(pause, stdin=subprocess.PIPE, stdout=file)
    os.utime(path)
    with writer, pytest.raises(sr.DataError, match=f"process {writer.pid} has it open"):
        fit(path)
    assert fit(path).n_samples_seen_ == 200


def test_rows_appended_during_or_after_a_pass_are_noticed(write, monkeypatch, tmp_path):
    path = write(csv(make_frame()))
    model, readable = fit(path), text.readable

    def append(*arguments):
        with path.open("a") as file:
            file.write("1,2,3,4\n")
        return readable(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(text, "readable", append)
        for job in (lambda: fit(path), lambda: sr.convert(path, tmp_path / "out")):
            with pytest.raises(sr.DataError, match="changed during the pass"):
                job()
    with pytest.raises(sr.DataError, match="refresh"):
        model.partial_fit()
    assert model.refresh().n_samples_seen_ == 202


def test_a_large_file_comes_in_order_and_in_bounded_batches(tmp_path, monkeypatch):
    x = np.arange(1_200_000)
    (tmp_path / "data.csv").write_text("x,y\n" + "".join(f"{i},{2 * i}\n" for i in x.tolist()))
    reads = record_reads(monkeypatch)
    predictions = (
        sr.LinearRegression().fit(pd.DataFrame({"x": [0, 1], "y": [0, 2]}), "y").predict(tmp_path / "data.csv")
    )
    np.testing.assert_allclose(predictions.compute(), 2 * x, atol=1e-6)
    assert max(rows for _, rows in reads) < len(x)


def test_duckdb_never_fetches_an_extension():
    with duck._cursor() as cursor:
        query = "SELECT current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        assert cursor.sql(query).fetchall() == [(False, False)]
