"""A dataset larger than the machine's memory, read from disk under a 2 GB cap that counts the page cache too."""

import contextlib
import mmap
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import streamreg as sr
from benchmarks.scale.table import Table, verdict

_CAP = 2_000_000_000
_CACHED_BYTES = 10e9
_READERS, _READ_BYTES = 4, 8 << 20
_FIT = """
import resource, sys, time
from streamreg import LinearRegression
start = time.perf_counter()
model = LinearRegression().fit(sys.argv[1], "y")
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
model.save(sys.argv[2])
print(seconds, open("/proc/self/status").read().split("VmHWM:")[1].split()[0], usage.ru_inblock)
"""


def run(table: Table, nbytes: float, scratch: Path) -> bool:
    if shutil.disk_usage(scratch).free < 1.1 * nbytes:
        sys.exit(f"{scratch} lacks room for {nbytes / 1e9:.0f} GB. Choose another disk with --data.")
    cached_size = table.nbytes * table.repeat(scratch / "links", min(nbytes, _CACHED_BYTES))
    cached = max(cached_size / _fit(scratch / "links", [])[0] for _ in range(2))
    times = table.repeat(scratch / "copies", nbytes, _copy_uncached)
    size, start = times * table.nbytes, time.perf_counter()
    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(_read_directly, (scratch / "copies").iterdir()))
    disk = size / (time.perf_counter() - start)
    with _capped() as prefix:
        seconds, peak, fetched = _fit(scratch / "copies", prefix)
    share = size / seconds / min(disk, cached)
    print(f"{size / 1e9:.1f} GB on disk, on a machine of {psutil.virtual_memory().total / 1e9:.1f} GB")
    print(f"the disk reads {disk / 1e9:.2f} GB/s; from the page cache, the fit reads {cached / 1e9:.2f} GB/s")
    print(f"under the cap: {seconds:.1f} s, {size / seconds / 1e9:.2f} GB/s, {int(100 * share)}% of the lower rate")
    print(f"peak resident memory {peak / 1e6:.0f} MB; {fetched / 1e9:.1f} GB came from the disk")
    right = verdict("the right coefficients and row count", table.is_right(sr.load(scratch / "model"), times))
    return verdict("80% of the lower rate", share >= 0.8) and right


def _fit(folder: Path, prefix: list[str]) -> tuple[float, int, int]:
    """In a fresh process: the seconds, the peak resident bytes, and the bytes read from the device."""
    words = [*prefix, sys.executable, "-c", _FIT, str(folder), str(folder.parent / "model")]
    seconds, kibibytes, blocks = subprocess.check_output(words, text=True).split()
    return float(seconds), 1024 * int(kibibytes), 512 * int(blocks)


def _copy_uncached(source: Path, destination: Path) -> None:
    with destination.open("wb") as file:
        file.write(source.read_bytes())  # not a copy that the file system could share blocks for
        file.flush()
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read_directly(path: Path) -> None:
    """Past the page cache, which so stays cold."""
    with mmap.mmap(-1, _READ_BYTES) as aligned, open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", 0) as file:
        while file.readinto(aligned) == _READ_BYTES:
            pass


@contextlib.contextmanager
def _capped() -> Iterator[list[str]]:
    """The words that run a command in a memory cgroup. Under version 1 it nests in ours, whose limits still hold."""
    if not (own := re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())):
        user = ["--user"] if os.geteuid() else []
        yield ["systemd-run", *user, "--scope", "--quiet", "-p", f"MemoryMax={_CAP}", "-p", "MemorySwapMax=0"]
        return
    group = Path(f"/sys/fs/cgroup/memory{own[1]}", f"streamreg-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(_CAP))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
        print(
            f"the cgroup peaked at {int((group / 'memory.max_usage_in_bytes').read_text()) / 1e9:.2f} GB with its cache"
        )
    finally:
        group.rmdir()
