"""`sr.plan`: what a fit would take, from metadata alone."""

from typing import Any, NamedTuple

from streamreg.design.choice import choose_design
from streamreg.design.design import Design
from streamreg.engine import scan, tasks
from streamreg.engine.cluster import active_client, cluster_threads
from streamreg.engine.threads import thread_count
from streamreg.estimators.linear import LinearRegression
from streamreg.moments.normal import solving_bytes
from streamreg.passes.counting import segment_count
from streamreg.passes.designing import first_request, table_of
from streamreg.passes.kernel_choice import KERNEL_BYTES, in_place_bytes
from streamreg.passes.summing import Summing
from streamreg.solvers.sketch import NARROW
from streamreg.sources.base import PARTITION_BYTES
from streamreg.sources.resolve import open_data
from streamreg.sources.stored import StoredSource

# Measured, and held true by tests/test_plan.py.
_LIBRARY_BYTES = 280 << 20
_THREAD_BYTES = 48 << 20  # blocks and buffers, beside the decoded rows
_PARTITION_BYTES = 4 << 10  # its place in the listing, the task graph and the ledger
_SUMS_A_THREAD, _VECTORS_A_THREAD = 4, 64


class Plan(NamedTuple):
    """Sizes are in bytes. Memory leaves out the levels of categories, which only the pass can find."""

    rows: int | None  # None where only reading can tell: CSV, row filters, lazy frames
    bytes: int  # of the needed columns, once decoded
    columns: int  # that are read
    partitions: int
    tasks: int  # about so many in each pass
    threads: int
    solver: str  # "direct" is one pass; the others take several
    memory: int  # the peak of this process, which holds the threads unless there is a cluster
    memory_per_thread: int
    worker_memory: int | None  # the peak of the worker with the most threads


def plan(X: Any, y: Any = None, sample_weight: Any = None, *, estimator: Any = None) -> Plan:
    """Size up `estimator.fit(X, y, sample_weight)`, refusing whatever the metadata shows to be wrong.

    The estimator is `LinearRegression()` unless one is given, and it is not changed.

    >>> plan([[0, 0], [0, 1], [1, 0]], [5, 2, 7]).rows
    3
    """
    estimator = LinearRegression() if estimator is None else estimator
    data, options = open_data(X, y, sample_weight), estimator._options()
    # Not `plan_design`, which reads rows for terms such as center(x).
    design = choose_design(table_of(data), options._replace(keep_sparse=True))
    solver = estimator._solver_for(design)
    if solver == "direct":
        design = choose_design(table_of(data), options)
    request = first_request(design, data, options)
    partitions = scan.plan(data.source, request)
    client = active_client() if partitions and not partitions[0].local else None
    threads = cluster_threads(client) if client else thread_count()
    nbytes = sum(partition.nbytes for partition in partitions)
    least, state_a_thread, state_here = _state_bytes(design, solver, nbytes)
    cost = sum(map(tasks.cost, partitions))
    in_segments = solver == "direct" and isinstance(data.source, StoredSource) and partitions
    groups = tasks.pack(partitions, cost // segment_count(Summing(design), nbytes)) if in_segments else [partitions]
    packs = [pack for group in groups for pack in tasks.pack(group, tasks.task_bytes(cost, threads, least), least)]
    decoded = min(PARTITION_BYTES, max((partition.nbytes for partition in partitions), default=0))
    per_thread = _THREAD_BYTES + decoded * 3 // 2 + state_a_thread
    libraries = _LIBRARY_BYTES + (KERNEL_BYTES if solver == "direct" and in_place_bytes(design, nbytes) else 0)
    here = (_LIBRARY_BYTES if client else libraries) + _PARTITION_BYTES * len(partitions) + state_here
    counted = all(partition.rows is not None for partition in partitions)
    return Plan(
        rows=sum(partition.rows or 0 for partition in partitions) if counted else None,
        bytes=nbytes,
        columns=sum(field.width or 1 for field in request.fields.values()),
        partitions=len(partitions),
        tasks=len(packs),
        threads=threads,
        solver=solver,
        memory=here if client else here + per_thread * min(threads, len(packs)),
        memory_per_thread=per_thread,
        worker_memory=libraries + per_thread * max(client.nthreads().values()) if client else None,
    )


def _state_bytes(design: Design, solver: str, nbytes: int) -> tuple[int, int, int]:
    """The smallest task, what a thread holds beside its rows, and what the merging and solving take."""
    if solver == "direct":
        summing = Summing(design)
        segments = segment_count(summing, nbytes) * summing.tally_bytes
        return summing.least_bytes, _SUMS_A_THREAD * summing.tally_bytes, solving_bytes(design.width) + 2 * segments
    width = design.width + (design.sparse.size if design.sparse else 0)
    state = 8 * width * (_VECTORS_A_THREAD + (4 * width if width <= NARROW else 0))
    return 0, state + _THREAD_BYTES, 2 * state
