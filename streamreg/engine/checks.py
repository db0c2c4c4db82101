"""Before a pass: every worker has this streamreg and can see the data. Each is asked once."""

import asyncio
import pkgutil
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import streamreg
from streamreg.engine.pulse import version_problem
from streamreg.engine.supervisor import Supervisor, Workers, worker_name
from streamreg.errors import ClusterError
from streamreg.filesystem import Store

_VERSION = "streamreg:__version__"  # asked for through the standard library, which every worker has
_MOST_NAMED = 8


@dataclass(frozen=True)
class Sample:
    """One file that stands for a dataset. A folder would not do: an empty mount point exists too."""

    store: Store = field(compare=False)
    path: str

    def problem(self) -> str | None:
        try:
            self.store.fs.cat_file(self.path, start=0, end=1)
        except Exception as error:  # each object store has errors of its own
            return (
                f"cannot see {self.store.url(self.path)} ({type(error).__name__}). Every worker needs the data "
                "under the same path or URL, and the right to read it."
            )
        return None


@dataclass
class _Known:
    """What the workers of one client have passed."""

    installed: set[str] = field(default_factory=set)
    seeing: set[str] = field(default_factory=set)
    sample: Sample | None = None


_known: WeakKeyDictionary[Any, _Known] = WeakKeyDictionary()


def check_workers(supervisor: Supervisor, sample: Sample | None = None) -> Workers:
    """Wait for a worker, and refuse unfit ones by name. `sample` is that of the data about to be read."""
    client, workers = supervisor.client, supervisor.wait_for_workers()
    if client not in _known:
        _check_scheduler(supervisor)
    known = _known.setdefault(client, _Known())
    if new := workers.keys() - known.installed:
        versions = _ask(supervisor, new, pkgutil.resolve_name, _VERSION)
        _refuse({address: _installation_problem(version) for address, version in versions.items()}, workers)
        known.installed |= new
    if sample and sample != known.sample:
        known.sample, known.seeing = sample, set()
    if sample and (new := workers.keys() - known.seeing):
        answers = _ask(supervisor, new, _sight_problem, sample)
        problems = {a: f"cannot open the data: {v}" if isinstance(v, Exception) else v for a, v in answers.items()}
        if any(problems.values()) and not sample.problem():  # else the file is at fault, and the pass will say so
            _refuse(problems, workers)
        known.seeing |= new
    return workers


def check_latecomers(supervisor: Supervisor) -> None:
    """After a task failed: the cause may be a worker that joined during the pass."""
    if supervisor.look():
        check_workers(supervisor, _known.get(supervisor.client, _Known()).sample)


def _check_scheduler(supervisor: Supervisor) -> None:
    """It unpickles the tasks too."""
    client = supervisor.client
    try:
        version = supervisor.wait(lambda: client.run_on_scheduler(pkgutil.resolve_name, _VERSION))
    except ImportError as error:
        version = error
    if problem := _installation_problem(version):
        raise ClusterError(f"the scheduler at {client.scheduler.address} {problem}")


def _ask(supervisor: Supervisor, addresses: set[str], function: Any, argument: Any) -> dict[str, Any]:
    """Each worker's answer or error. One that has gone meanwhile is left out."""
    run = supervisor.client.run
    answers = supervisor.wait(lambda: run(function, argument, workers=list(addresses), on_error="return"))
    return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}


async def _sight_problem(sample: Sample) -> str | None:
    try:
        # In a thread, or a hung mount would stop the worker's heartbeat.
        return await asyncio.wait_for(asyncio.to_thread(sample.problem), 60)
    except TimeoutError:
        return f"got no answer from {sample.store.url(sample.path)} in a minute. Check its mount or network."


def _installation_problem(version: str | Exception) -> str | None:
    if isinstance(version, Exception):
        return f"lacks streamreg ({version}). Install version {streamreg.__version__} there."
    return version_problem(version, streamreg.__version__)


def _refuse(problems: dict[str, str | None], workers: Workers) -> None:
    names = defaultdict(list)
    for address, problem in sorted(problems.items()):
        if problem:
            names[problem].append(worker_name(address, workers))
    lines = []
    for problem, alike in names.items():
        lines += [f"{name} {problem}" for name in alike[:_MOST_NAMED]]
        if len(alike) > _MOST_NAMED:
            lines.append(f"The same holds for {len(alike) - _MOST_NAMED:,} more workers.")
    if lines:
        raise ClusterError("\n".join(lines))
