import os
from pathlib import Path

import dask
import pytest
from hypothesis import HealthCheck, settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
dask.config.set({"streamreg.worker-timeout": "60s"})  # a broken cluster fails its tests soon

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """Published data and answers, which live beside the project."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference data is absent: it belongs in ../shared/reference")
    return REFERENCE


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as running:
        yield running


@pytest.fixture
def client(cluster):
    """Two real worker processes, as the active client."""
    from distributed import Client

    with Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="session")
def flights():
    """The 336,776 flights of the nycflights13 package. Do not change it in place."""
    from tests.support import load_flights

    return load_flights()
