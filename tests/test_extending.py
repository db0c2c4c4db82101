"""A new estimator or format is one file. Each test puts one into a copy of the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import streamreg
from tests.support import assert_close, frame_fit, make_frame

ESTIMATOR = """
from streamreg.estimators.from_sums import Solved, SumsModel
from streamreg.solvers.exact import solve

class Halved(SumsModel):
    command_name = "halved"

    def __init__(self, *, fit_intercept=True, features=None, formula=None, missing="raise"):
        self.fit_intercept, self.features, self.formula, self.missing = fit_intercept, features, formula, missing

    def _solve(self, equations, coding, moments):
        solution = solve(equations, 0.0, coding.intercept)
        return Solved(solution.coef / 2, solution.intercept / 2, {})
"""

FORMAT = """
import pyarrow as pa
from streamreg.sources.base import Partition
from streamreg.sources.filetable import FileTable, FileUnit
from streamreg.sources.stored import Survey
from streamreg.values import arrow_field

def read_feather(path, filters=None):
    return FeatherTable(path, None, filters)

class FeatherUnit(FileUnit):
    def table(self):
        with self.access.store.open(self.file) as handle:
            return pa.ipc.open_file(handle).read_all()

    def schema(self):
        return {field.name: arrow_field(field.type) for field in self.table().schema}

    def survey(self, request, earlier):
        self.check(self.schema(), request)
        return Survey([WholeFile(self)], self.file.version, str(self.filter), earlier == self.file.version)

class WholeFile(Partition):
    def __init__(self, unit):
        self.unit, self.rows, self.nbytes = unit, None, unit.file.size

    def batches(self, request):
        table = self.unit.table()
        yield self.unit.batch(table.select(self.unit.wanted(table.column_names, request)), len(table), 0, request)

class FeatherTable(FileTable):
    format, suffixes, unit_type = "feather", (".feather",), FeatherUnit

    def file_schema(self, unit):
        return unit.schema()

SOURCE = FeatherTable
"""

USE = """
import streamreg as sr
from streamreg.cli.main import main

assert {"Halved", "read_feather"} <= set(sr.__all__)
assert not main("fit data/0.feather --format feather --target y --model halved -o model -q".split())
assert isinstance(sr.load("model"), sr.Halved)
main("update model data --json".split())
"""


def test_an_estimator_and_a_format_work_everywhere_by_being_there(tmp_path):
    package = shutil.copytree(Path(streamreg.__file__).parent, tmp_path / "streamreg")
    (package / "estimators/halved.py").write_text(ESTIMATOR)
    (package / "sources/formats/feather.py").write_text(FORMAT)
    frame = make_frame()
    (tmp_path / "data").mkdir()
    for part in range(2):
        frame[part::2].reset_index(drop=True).to_feather(tmp_path / f"data/{part}.feather")
    shown = json.loads(subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path))
    assert shown["rows_added"] == 100
    assert_close(2 * np.array([shown["intercept"], *shown["coef"].values()]), frame_fit(frame))


def test_type_checkers_see_every_public_name():
    source = Path(streamreg.__file__).read_text()
    assert [name for name in streamreg.__all__ if f" {name} as {name}\n" not in source] == []
