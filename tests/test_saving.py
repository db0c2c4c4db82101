import os
import pickle
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import streamreg as sr
from streamreg.store.ledger import Entry
from tests.support import assert_close, frame_fit, make_frame, record_reads, write_parts


@pytest.fixture
def saved(tmp_path):
    sr.Ridge(2).fit(make_frame(), "y").save(tmp_path / "model")
    return tmp_path / "model"


def test_moments_round_trip(tmp_path):
    frame = make_frame().assign(g=list("uv") * 100)
    sr.accumulate(frame[:100], "y").save(tmp_path / "sums")
    sums = sr.load(tmp_path / "sums") + sr.accumulate(frame[100:], "y")
    assert_close(sr.LinearRegression().fit(sums), sr.LinearRegression().fit(frame, "y"), 1e-13)


def test_any_damage_is_a_clear_error(saved):
    whole = saved.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in [*range(50), *range(50, len(whole), 97)]]
    for data in [b"", whole[:20], whole[:-1], whole + b"x", pickle.dumps({}), *flipped]:
        saved.write_bytes(data)
        with pytest.raises(sr.ModelFileError, match="model (is damaged|is not a streamreg|has format version)"):
            sr.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    whole = saved.read_bytes()
    saved.write_bytes(whole[:10] + (99).to_bytes(2, "little") + whole[12:])
    with pytest.raises(sr.ModelFileError, match="version 99.*Upgrade"):
        sr.load(saved)


def test_the_second_of_two_updaters_is_told(saved):
    first, second = (sr.load(saved).partial_fit(make_frame(rows, 1)) for rows in (10, 20))
    first.save(saved), first.save(saved)
    with pytest.raises(sr.ConflictError, match="Load it again"):
        second.save(saved.parent / "." / saved.name)
    assert sr.load(saved).n_samples_seen_ == 210


def test_racing_updaters_that_retry_lose_nothing(saved):
    def update(seed):
        while True:
            try:
                return sr.load(saved).partial_fit(make_frame(10, seed)).save(saved)
            except sr.ConflictError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update, range(1, 21)))
    assert sr.load(saved).n_samples_seen_ == 400


# Each fork is an updater that its parent kills at a random moment; forking spares the imports.
KILLER = """
import os, random, signal, sys, time
import streamreg as sr
from tests.support import make_frame

path, rng, frame = sys.argv[1], random.Random(0), make_frame()
for _ in range(40):
    started, announce = os.pipe()
    if not (child := os.fork()):
        while True:
            sr.load(path).partial_fit(frame).save(path)
            os.write(announce, b".")
    os.close(announce)
    os.read(started, 1)
    time.sleep(rng.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    print(sr.load(path).n_samples_seen_)
"""


def test_kills_at_random_moments_never_leave_a_bad_file(saved):
    run = subprocess.run([sys.executable, "-c", KILLER, saved], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    counts = list(map(int, run.stdout.split()))
    assert counts == sorted(counts)
    assert counts[-1] >= 41 * 200
    model = sr.load(saved)
    assert_close(model, frame_fit(make_frame(), weights=np.full(200, counts[-1] / 200), alpha=2))


# Dies without warning as it opens the fifteenth file.
DYING_FIT = """
import os, signal, sys, time
import dask, streamreg as sr
from streamreg.sources.formats import parquet

original, opened = parquet._Groups.batches, []
def batches(self, request):
    time.sleep(0.05)
    opened.append(1)
    if len(opened) == 15:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(self, request)
parquet._Groups.batches = batches
sr.Ridge(2).fit(sys.argv[1], "y", checkpoint=sys.argv[2])
"""


def test_a_killed_fit_resumes_and_reads_only_the_rest(tmp_path, monkeypatch):
    frame, checkpoint = make_frame(2000), tmp_path / "checkpoint"
    write_parts(frame, tmp_path / "data", 20)
    assert subprocess.run([sys.executable, "-c", DYING_FIT, tmp_path / "data", checkpoint]).returncode == -9
    with pytest.raises(sr.ModelFileError, match="unfinished fit"):
        sr.load(checkpoint)
    reads = record_reads(monkeypatch)
    model = sr.Ridge(2).fit(tmp_path / "data", "y", checkpoint=checkpoint)
    assert 6 <= len(reads) < 20
    reads.clear()
    for same in (model, sr.load(checkpoint), sr.Ridge(2).fit(f"{tmp_path}/./data/", "y", checkpoint=checkpoint)):
        assert_close(same, frame_fit(frame, alpha=2))
        assert same.n_samples_seen_ == 2000
    assert not reads


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    checkpoint = tmp_path / "checkpoint"
    data, other = (write_parts(make_frame(), tmp_path / name)[0].parent for name in ("data", "other"))
    sr.Ridge(2).fit(data, "y", checkpoint=checkpoint)
    before = checkpoint.read_bytes()
    for model, X, y in [
        (sr.Ridge(3), data, "y"),
        (sr.LinearRegression(), data, "y"),
        (sr.Ridge(2), other, "y"),
        (sr.Ridge(2), data, "a"),
    ]:
        with pytest.raises(sr.ModelFileError, match="another"):
            model.fit(X, y, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == before
    with pytest.raises(sr.DataError, match="needs data in files"):
        sr.Ridge().fit(make_frame(), "y", checkpoint=tmp_path / "new")


@pytest.mark.parametrize("half_life", [None, 1])
def test_a_fit_over_its_updated_checkpoint_is_a_fresh_fit(tmp_path, half_life):
    frame, checkpoint, data = make_frame(), tmp_path / "checkpoint", tmp_path / "data"
    write_parts(frame[:100], data / "old")
    model = sr.Ridge(2, half_life=half_life).fit(data, "y", checkpoint=checkpoint)
    write_parts(frame[100:], data / "new")
    model.partial_fit().save(checkpoint)
    assert_close(sr.Ridge(2, half_life=half_life).fit(data, "y", checkpoint=checkpoint), frame_fit(frame, alpha=2))


def test_a_model_refitted_from_sums_is_no_checkpoint_of_its_earlier_fit(tmp_path):
    data, checkpoint = tmp_path / "rows.parquet", tmp_path / "checkpoint"
    make_frame().to_parquet(data)
    model = sr.LinearRegression().fit(data, "y", checkpoint=checkpoint)
    model.fit(sr.accumulate([[0], [1]], [1, 3])).save(checkpoint)
    with pytest.raises(sr.ModelFileError, match="a model of other rows"):
        sr.LinearRegression().fit(data, "y", checkpoint=checkpoint)


def test_fit_to_explains_that_a_splitter_needs_data_in_memory(tmp_path):
    make_frame().to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(sr.DataError, match="needs data in memory"):
        sr.fit_to(tmp_path / "rows.parquet", "y", output=tmp_path / "model", estimator=sr.RidgeCV(cv=KFold(3)))


def test_a_model_of_a_hundred_thousand_files_stays_small(tmp_path):
    """The ledger of 128 real files is widened, as reading 100,000 would take minutes."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 101))).rename(columns=str)
    (path,) = write_parts(frame, tmp_path / "data", 1)
    for i in range(127):
        os.link(path, path.with_name(f"link-{i}.parquet"))
    model = sr.LinearRegression().fit(path.parent, "100")
    segments = model.moments_.segments
    for i in range(100_000 - 128):
        version = f"{400_000 + i * 37 % 9999}-{1_790_000_000_000_000_000 + i * 7_919_000_003}"
        segments[i % len(segments)].entries[f"s3://bucket/trips/hour={i}/{uuid.UUID(int=i**7 % 2**128)}.parquet"] = (
            Entry(version, version, "", i)
        )
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50e6
    assert len(sr.load(tmp_path / "model").moments_.ledger) == 100_000
