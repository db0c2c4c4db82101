"""Waiting on a cluster without waiting for ever: for a hung worker, absent workers or a lost scheduler."""

import asyncio
import concurrent.futures
import logging
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import dask
from dask.utils import parse_timedelta

from streamreg.engine.pulse import METRIC
from streamreg.errors import ClusterError

Workers: TypeAlias = dict[str, dict[str, Any]]  # what the scheduler says of each, by address

_MOST_STALLS = 3
_NOTICE_AFTER, _NOTICE_EVERY = 2.0, 30.0  # seconds without workers

logger = logging.getLogger("streamreg")


def worker_name(address: str, workers: Workers) -> str:
    name = workers[address]["name"]
    return f"worker {address}" if name == address else f"worker {name!r} ({address})"


def _seconds(setting: str, default: str) -> float:
    return float(parse_timedelta(dask.config.get(f"streamreg.{setting}", default)))


class Supervisor:
    """Every wait of one pass goes through here, and the cluster is looked at while it lasts."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._stall_timeout = _seconds("stall-timeout", "2 minutes")
        self._worker_timeout = _seconds("worker-timeout", "10 minutes")
        self._interval = min(1.0, self._stall_timeout / 4)
        self._next_look = time.monotonic() + self._interval
        self._heard: dict[str, tuple[float, float]] = {}  # a worker's last heartbeat, and when it was new to us
        self._restarted: set[str] = set()
        self._stalls: Counter[str] = Counter()
        self._empty_since: float | None = None
        self._next_notice = _NOTICE_AFTER

    def wait(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """The result of `call`, run on the client's event loop, where the client's methods are awaitable."""
        pending = self._start(call)
        try:
            while True:
                if time.monotonic() >= self._next_look:
                    self.look()
                if concurrent.futures.wait([pending], self._interval).done:
                    break
        finally:
            pending.cancel()
        if pending.cancelled() or pending.exception():
            self._require_connection()
        return pending.result()

    def wait_for_workers(self) -> Workers:
        while not (workers := self.look()):
            time.sleep(0.1)
        return workers

    def _start(self, call: Callable[[], Awaitable[Any]]) -> "concurrent.futures.Future[Any]":
        async def run() -> Any:
            return await call()

        self._require_connection()
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def _require_connection(self) -> None:
        if self.client.status != "running":
            raise self._lost("was lost")

    def _lost(self, how: str) -> ClusterError:
        where = f" at {self.client.scheduler.address}" if self.client.scheduler else ""
        return ClusterError(
            f"the connection to the scheduler{where} {how}. When it is back, a fit with a checkpoint "
            "can be run again, and carries on from the finished work."
        )

    def look(self) -> Workers:
        """The workers as they are now. It restarts those that hang, and raises if the pass cannot go on."""
        pending = self._start(lambda: self.client.scheduler.identity(n_workers=-1))
        deadline = time.monotonic() + self._stall_timeout
        try:
            while not concurrent.futures.wait([pending], self._interval).done:
                self._require_connection()
                if time.monotonic() > deadline:
                    raise self._lost(f"has been silent for {self._stall_timeout:g} s")
            workers: Workers = pending.result()["workers"]
        except OSError as error:
            raise self._lost("was lost") from error
        finally:
            pending.cancel()
        self._require_workers(workers)
        for address in workers.keys() - self._restarted:
            self._restart_if_hung(address, workers)
        self._next_look = time.monotonic() + self._interval * (1 + len(workers) / 100)  # the answer grows with them
        return workers

    def _require_workers(self, workers: Workers) -> None:
        if workers:
            self._empty_since, self._next_notice = None, _NOTICE_AFTER
            return
        self._empty_since = self._empty_since or time.monotonic()
        waited, address = time.monotonic() - self._empty_since, self.client.scheduler.address
        if waited > self._worker_timeout:
            raise ClusterError(
                f"no worker joined the scheduler at {address} in {self._worker_timeout:g} s. Start some, or wait "
                "longer: --wait on the command line, or dask's setting streamreg.worker-timeout."
            )
        if waited > self._next_notice:
            logger.warning("Waiting for workers at %s: %.0f s of at most %g s.", address, waited, self._worker_timeout)
            self._next_notice += _NOTICE_EVERY

    def _restart_if_hung(self, address: str, workers: Workers) -> None:
        """The scheduler then gives its tasks, and those whose results it held, to other workers."""
        worker, now = workers[address], time.monotonic()
        if self._heard.get(address, (None,))[0] != worker["last_seen"]:  # compared, not subtracted: clocks differ
            self._heard[address] = worker["last_seen"], now
        stalled, task = worker["metrics"].get(METRIC, (0, ""))
        name = f"worker {worker['name']}"  # it stays the same through a restart
        # Each try gets twice as long, so that what is merely slow does finish.
        if stalled > self._stall_timeout * 2 ** self._stalls[task]:
            self._stalls[task] += 1
            symptom = f"has a task that read nothing for {stalled:.0f} s"
        elif (silent := now - self._heard[address][1]) > self._stall_timeout * 2 ** self._stalls[name]:
            self._stalls[name] += 1
            symptom = f"has been silent for {silent:.0f} s"
        else:
            return
        if self._stalls[task] == _MOST_STALLS:
            raise ClusterError(
                f"{worker_name(address, workers)} {symptom}, and it hung on {_MOST_STALLS - 1} others before. Check "
                "the storage. If one batch really takes so long, raise dask's setting streamreg.stall-timeout."
            )
        logger.warning("%s %s: restarting it.", worker_name(address, workers), symptom)
        self._restarted.add(address)
        self._start(lambda: self._restart(address))

    async def _restart(self, address: str) -> None:
        """As the scheduler does with a worker that outlives its own, longer, time to live."""
        scheduler, stimulus = self.client.scheduler, f"streamreg-hung-{uuid.uuid4().hex}"
        restart = scheduler.restart_workers(
            workers=[address], wait_for_workers=False, on_error="return", stimulus_id=stimulus
        )
        # If its whole host hangs, the nanny never answers.
        await asyncio.wait([asyncio.ensure_future(restart)], timeout=10)
        await scheduler.unregister(address=address, stimulus_id=stimulus)
