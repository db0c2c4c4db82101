"""Fit on SLURM, with a scheduler here and workers in jobs. It needs dask-jobqueue.

    cluster/tls/certificates.sh ~/streamreg-tls
    python cluster/slurm.py /shared/trips fare fare.streamreg --certificates ~/streamreg-tls --jobs 10

The nodes must see the data, the certificates and this Python under the same paths.
"""

import argparse
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client, Security

import streamreg as sr


def slurm_cluster(certificates: Path, cores: int, memory: str, walltime: str, **placement: str | None) -> SLURMCluster:
    """Login nodes are shared, so even a scheduler on loopback would need TLS."""
    files = {
        f"tls_{role}_{kind}": str(certificates.resolve() / f"{role}.{suffix}")
        for role in ("scheduler", "worker", "client")
        for kind, suffix in (("cert", "pem"), ("key", "key"))
    }
    return SLURMCluster(
        cores=cores,
        processes=cores,
        memory=memory,
        walltime=walltime,
        protocol="tls://",
        security=Security(require_encryption=True, tls_ca_file=str(certificates.resolve() / "ca.pem"), **files),
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        **placement,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "target", "output"):
        parser.add_argument(name)
    parser.add_argument("--certificates", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cores", type=int, default=8, help="of each job")
    parser.add_argument("--memory", default="8GB", help="of each job")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
    given = parser.parse_args()
    placement = {"queue": given.queue, "interface": given.interface}
    with slurm_cluster(given.certificates, given.cores, given.memory, given.walltime, **placement) as cluster:
        cluster.scale(jobs=given.jobs)
        with Client(cluster):
            model = sr.fit_to(given.data, given.target, output=given.output)
    print(f"Fitted {model.n_samples_seen_:,} rows into {given.output}.")


if __name__ == "__main__":
    main()
