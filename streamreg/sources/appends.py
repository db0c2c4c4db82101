"""A range of zarr rows as the ledger counts it, in a store that may be in the middle of an append.

An append resizes each array first and writes its chunks second. In between, new rows that fall in the old last
chunk read as the fill value, with no error.
"""

from __future__ import annotations

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from streamreg.batch import Request
from streamreg.errors import DataError
from streamreg.filesystem import REQUESTS_AT_ONCE, File
from streamreg.sources.conventions import decoding
from streamreg.sources.ranges import RowRange
from streamreg.sources.stored import Survey, digest

if TYPE_CHECKING:
    from streamreg.sources.chunks import ChunkedArray

_RECENT = 600  # seconds


class Member(NamedTuple):
    """One array, with the files of it that a range of rows touches."""

    array: ChunkedArray
    files: list[tuple[str, int, File | None]]  # the key, the row at which it ends, and the file if present
    resized: float  # when its metadata was last written


def _mark(file: File) -> str:
    return digest(file.target or file.path, file.version, file.modified)[:10]


@dataclass(repr=False)
class ZarrRows:
    name: str
    members: dict[str, Member]
    start: int
    stop: int
    length: int
    before: list[str]  # for the first new rows, the marks in the stamp of the last ones counted

    @property
    def stamp(self) -> str:
        """A digest, and a mark for each file that the next rows will also be in."""
        files = [(end, file) for member in self.members.values() for _, end, file in member.files]
        whole = digest(
            [file and file.version for _, file in files], [decoding(m.array.array) for m in self.members.values()]
        )
        return " ".join([whole, *(_mark(file) for end, file in files if file and end > self.stop == self.length)])

    def survey(self, request: Request, earlier: str | None) -> Survey:
        for array, files, _ in self.members.values():
            for key, _, file in files:
                if file is None and not array.fill_absent:
                    raise array.absent(key)
                if file and self.before and _mark(file) in self.before:
                    raise _unwritten(array, key)
        if self.stop == self.length and earlier is None and not self.before:
            self._refuse_unwritten_tail()
        arrays = {name: member.array for name, member in self.members.items()}
        part = RowRange(arrays, self.name.rpartition("/#")[0], self.start, self.stop)
        version = self._version(self.length)
        same = earlier is not None and earlier in (version, self._version(int(earlier.partition(":")[0])))
        return Survey([part], version, same=same)

    def _refuse_unwritten_tail(self) -> None:
        """With no earlier count to go by, the sign is a last row of fill in a chunk older than the metadata.

        A finished store that was copied can show that too, in a column that ends in zero. So it must show in
        every array, or just now and beside an array that was written after its resize.
        """
        members = list(self.members.values())
        older = [m for m in members if (file := m.files[-1][2]) and file.modified < m.resized]
        blank = [m for m in older if not m.array.fill_absent and self._ends_in_fill(m.array)]
        if blank and (
            len(blank) == len(members) or (len(older) < len(members) and time.time() < blank[0].resized + _RECENT)
        ):
            raise _unwritten(blank[0].array, blank[0].files[-1][0])

    def _ends_in_fill(self, array: ChunkedArray) -> bool:
        last, fill = array.reader().stored_rows(self.stop - 1, self.stop), array.array.fill_value or 0
        return all(((tile == fill) | (tile != tile)).all() for tile in last)

    def _version(self, length: int) -> str:
        """What the rows were when the store had this length.

        An append rewrites the last, partly filled chunk, so rows in it are known by value, not by file.
        """
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            each = pool.map if "://" in self.name else map
            return f"{length}:{digest(*each(partial(self._content, length), self.members.values()))}"

    def _content(self, length: int, member: Member) -> str:
        state = hashlib.sha256()  # the fastest, as processors have it built in
        array, files, _ = member
        settled = [file and file.version for _, end, file in files if end <= length]
        state.update(repr([settled, decoding(array.array)]).encode())
        unsettled = max(self.start, length - length % array.objects[0])
        reader = array.reader()
        for start in range(unsettled, self.stop, array.chunks[0]):
            for tile in reader.stored_rows(start, min(start + array.chunks[0], self.stop)):
                state.update(repr(tile.tolist()).encode() if tile.dtype.kind in "OT" else tile.ravel().view("u1"))
        return state.hexdigest()


def _unwritten(array: ChunkedArray, key: str) -> DataError:
    return DataError(
        f"{array.url} has grown, but its chunk {key} has not been written since, so new rows hold only the fill "
        "value: an append is in progress, or was cut short. Try again when it is done, or write those rows."
    )
