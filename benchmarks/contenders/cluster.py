"""A dask cluster on this machine, started before the clock."""

import contextlib
import pkgutil
from collections.abc import Iterator


@contextlib.contextmanager
def two_workers() -> Iterator[None]:
    """An active client of two worker processes on loopback, with streamreg imported."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        client.run(_import_streamreg)
        yield


def _import_streamreg() -> None:
    pkgutil.resolve_name("streamreg:LinearRegression")
