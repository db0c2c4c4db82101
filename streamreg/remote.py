"""Reading a remote file in few large requests, sent before their bytes are needed."""

import io
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

SMALL_BYTES = 256 << 10  # so many unwanted bytes cost less than another request

_REQUEST_BYTES = 8 << 20
_STREAMS_BYTES = 32 << 20  # ahead of all the streams of one file
_REQUESTS_A_FILE = 8


class RemoteFile(io.RawIOBase):
    """A seekable file over `fetch(start, stop)`. A read that was not announced is one request."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._pool = ThreadPoolExecutor(_REQUESTS_A_FILE)
        self._pieces: list[tuple[int, int]] = []
        self._requests: dict[int, Future[bytes]] = {}
        self._ahead = 0  # pieces, in a stream
        self._ends: set[int] = set()
        self._used: Counter[int] = Counter()  # the bytes read of each piece of a stream, in whatever order
        if size <= SMALL_BYTES:
            self.will_read([(0, size)])

    def will_read(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch these ranges now, all at once, and keep them."""
        if self._pieces == [(0, self._size)]:
            return
        pieces: list[tuple[int, int]] = []
        for start, stop in sorted(ranges):
            if pieces and start - pieces[-1][1] <= SMALL_BYTES and stop - pieces[-1][0] <= _REQUEST_BYTES:
                start = pieces.pop()[0]
            pieces.append((start, stop))
        self._pieces, self._requests, self._ahead = pieces, {}, 0
        for index in range(len(pieces)):
            self._request(index)

    def will_stream(self, ranges: Sequence[tuple[int, int]], at_once: int = 1) -> None:
        """Each of these ranges will be read from start to end, `at_once` of them in step. What is read is dropped."""
        share = _STREAMS_BYTES // max(1, at_once)
        step = max(1 << 20, min(_REQUEST_BYTES, share))
        self._pieces = [(at, min(at + step, stop)) for start, stop in sorted(ranges) for at in range(start, stop, step)]
        self._requests, self._ahead = {}, max(1, share // step)
        self._ends, self._used = {stop for _, stop in ranges}, Counter()
        for start, _ in sorted(ranges)[:at_once]:
            self._request(self._piece_at(start))

    def _piece_at(self, position: int) -> int:
        index = bisect_right(self._pieces, (position, self._size + 1)) - 1
        return index if index >= 0 and position < self._pieces[index][1] else -1

    def _request(self, index: int) -> None:
        if index >= 0 and index not in self._requests:
            self._requests[index] = self._pool.submit(self._fetch, *self._pieces[index])

    def _next_bytes(self, most: int) -> memoryview:
        if (index := self._piece_at(self._position)) < 0:
            return memoryview(self._fetch(self._position, self._position + most))
        for coming in range(index, index + self._ahead + 1):
            if coming == index or not self._used[coming]:
                self._request(coming)
            if self._ahead and self._pieces[coming][1] in self._ends:
                break
        start, stop = self._pieces[index]
        data = memoryview(self._requests[index].result())[self._position - start :][:most]
        self._used[index] += len(data)
        if self._ahead and self._used[index] >= stop - start:
            del self._requests[index]
        return data

    def read_buffer(self, size: int = -1) -> memoryview:
        """What Arrow calls. It copies nothing that came in one request."""
        stop = self._size if size < 0 else min(self._size, self._position + size)
        parts = []
        while self._position < stop:
            parts.append(self._next_bytes(stop - self._position))
            self._position += len(parts[-1])
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._requests = {}
        super().close()
