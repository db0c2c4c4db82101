"""Reading rows of a zarr array chunk by chunk.

zarr's own indexing cannot tell a lost chunk from one full of the fill value, and copies each chunk once
more, which doubles its time. So chunks are fetched here, and only decoded by zarr's codecs.
"""

import asyncio
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import product
from typing import Any, TypeAlias

import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.dtype import UInt64
from zarr.core.sync import sync
from zarr.registry import get_pipeline_class
from zarr.storage import LocalStore

from streamreg.batch import Column, Tiles
from streamreg.errors import DataError
from streamreg.sources.conventions import decoded

_NO_CHUNK = 2**64 - 1  # in a shard's index
_CHUNKS_AT_ONCE = 16
_PLAIN_BYTES = ({"name": "bytes"}, {"name": "bytes", "configuration": {"endian": sys.byteorder}})
_COMPRESSORS = ("zstd", "blosc", "gzip")
_UNWRITTEN = np.frombuffer(b"unwritn!", np.uint8)

_Bytes: TypeAlias = tuple[str, Any]  # a key, and the range of it to read


class ChunkedArray:
    """A zarr array of one or two dimensions. It keeps its last band of chunks, so read it in order."""

    def __init__(self, array: "zarr.Array[Any]", url: str, fill_absent: bool) -> None:
        self.array, self.url, self.fill_absent = array, url, fill_absent
        self.shape: tuple[int, ...] = array.shape
        self.chunks: tuple[int, ...] = array.chunks
        self.objects: tuple[int, ...] = array.shards or array.chunks  # the shape of one stored file
        self._band: tuple[int, list[Any]] = -1, []
        self._indexes: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkedArray, (self.array, self.url, self.fill_absent)

    def reader(self) -> "ChunkedArray":
        """A copy with a cache of its own, for one thread."""
        return ChunkedArray(self.array, self.url, self.fill_absent)

    @property
    def row_bytes(self) -> int:
        return 8 * (self.shape[1] if len(self.shape) == 2 else 1)

    def _grid(self, cell: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[int, ...]]:
        across = [range(-(-size // step)) for size, step in zip(self.shape[1:], cell[1:], strict=True)]
        return product(range(start // cell[0], -(-stop // cell[0])), *across)

    def keys(self, start: int, stop: int) -> list[tuple[str, int]]:
        """The stored files that hold these rows, each with the row at which it ends."""
        encode = self.array.metadata.encode_chunk_key
        return [(encode(at), (at[0] + 1) * self.objects[0]) for at in self._grid(self.objects, start, stop)]

    def absent(self, key: str) -> DataError:
        return DataError(
            f"chunk {key} of {self.url} is absent. It was lost, is still being appended, or held only the fill "
            f"value ({self.array.fill_value}), which zarr does not write. If absent chunks do mean the fill "
            'value, pass sr.read_zarr(path, absent_chunks="fill").'
        )

    def stored_rows(self, start: int, stop: int) -> list[Any]:
        """The rows as stored, as one array for each chunk across."""
        height, (cached, band) = self.chunks[0], self._band
        first, last = start // height, (stop - 1) // height
        wanted = [at for at in self._grid(self.chunks, start, stop) if at[0] != cached]
        self._band, bands = (-1, []), {cached: band} if first <= cached <= last else {}
        del band
        for i in range(0, len(wanted), _CHUNKS_AT_ONCE):
            group = wanted[i : i + _CHUNKS_AT_ONCE]
            for at, chunk in zip(group, self._chunks(group), strict=True):
                bands.setdefault(at[0], []).append(chunk)
        if stop % height:
            self._band = last, bands[last]
        tiles = []
        for across in range(len(bands[first])):
            pieces = [bands[i][across][max(0, start - i * height) : stop - i * height] for i in range(first, last + 1)]
            tile = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            tiles.append(tile[:, : self.shape[1] - across * self.chunks[1]] if tile.ndim == 2 else tile)
        return tiles

    def rows(self, start: int, stop: int) -> Column:
        tiles = [decoded(tile, self.array) for tile in self.stored_rows(start, stop)]
        return tiles[0] if len(tiles) == 1 else Tiles(tiles)

    def _chunks(self, group: list[tuple[int, ...]]) -> Iterator[Any]:
        within = [size // chunk for size, chunk in zip(self.objects, self.chunks, strict=True)]
        places = [tuple(zip(*map(divmod, at, within), strict=True)) for at in group]
        keys = [self.array.metadata.encode_chunk_key(stored) for stored, _ in places]
        wanted: list[_Bytes | None] = [(key, None) for key in keys]
        if self.array.shards:
            self._load_indexes(keys, within)
            wanted = [self._in_shard(key, inner) for key, (_, inner) in zip(keys, places, strict=True)]
        with self._naming_errors(keys[0]):
            fetched = self._fetch(wanted)
        for key in keys:
            with self._naming_errors(key):
                data = next(fetched)
                chunk = None if data is None else self._decode(data)
            if chunk is None and not self.fill_absent:
                raise self.absent(key)
            yield np.full(self.chunks, self.array.fill_value or 0, self.array.dtype) if chunk is None else chunk

    @contextmanager
    def _naming_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each codec and store raises errors of its own
            raise DataError(f"cannot read chunk {key} of {self.url}: {error}. Repair it, or write it again.") from error

    def _fetch(self, wanted: list[_Bytes | None]) -> Iterator[Any]:
        """The bytes of each, or None where it is absent. Remote requests all go out at once."""
        path = self.array.store_path
        if isinstance(path.store, LocalStore):
            folder = path.store.root / path.path
            return (item and _read_local(f"{folder}/{item[0]}", item[1]) for item in wanted)

        async def get(item: _Bytes | None) -> Any:
            data = item and await (path / item[0]).get(byte_range=item[1])
            return None if data is None else data.as_numpy_array()

        async def get_all() -> list[Any]:
            return await asyncio.gather(*map(get, wanted))

        return iter(sync(get_all()))

    def _load_indexes(self, keys: list[str], within: list[int]) -> None:
        new = list(dict.fromkeys(key for key in keys if key not in self._indexes))
        if not new:
            return
        sharding: Any = self.array.metadata.codecs[0]  # type: ignore[union-attr]
        codecs = get_pipeline_class().from_codecs(sharding.index_codecs)
        spec = self._spec((*within, 2), UInt64(endianness="little"), _NO_CHUNK)
        size = codecs.compute_encoded_size(16 * int(np.prod(within)), spec)
        place = SuffixByteRequest(size) if "end" in str(sharding.index_location) else RangeByteRequest(0, size)
        with self._naming_errors(new[0]):
            fetched = self._fetch([(key, place) for key in new])
        for key in new:
            with self._naming_errors(key):
                data = next(fetched)
                self._indexes[key] = None if data is None else _through(codecs, data, spec)

    def _in_shard(self, key: str, inner: tuple[int, ...]) -> _Bytes | None:
        offset, size = (_NO_CHUNK, 0) if self._indexes[key] is None else map(int, self._indexes[key][inner])
        return None if offset == _NO_CHUNK else (key, RangeByteRequest(offset, offset + size))

    @cached_property
    def _decode(self) -> Callable[[Any], Any]:
        array, metadata = self.array, self.array.metadata
        if metadata.zarr_format == 2:
            plain, compressors, order = not array.filters, array.compressors, array.order
        else:
            steps = [codec.to_dict() for codec in (array.serializer, *array.compressors)]  # type: ignore[union-attr]
            plain = not array.filters and steps[0] in _PLAIN_BYTES and all(s["name"] in _COMPRESSORS for s in steps[1:])
            compressors, order = tuple(numcodecs.get_codec({"id": s["name"]}) for s in steps[1:] if plain), "C"
        if plain and len(compressors) <= 1 and array.dtype.kind in "fiub" and array.dtype.isnative:
            return partial(_decompressed, compressors, array.dtype, self.chunks, order)
        if array.shards:
            codecs = get_pipeline_class().from_codecs(metadata.codecs[0].codecs)  # type: ignore[union-attr]
        else:
            codecs = array.async_array.codec_pipeline
        return partial(_through, codecs, spec=self._spec(self.chunks, metadata.dtype, array.fill_value))

    def _spec(self, shape: tuple[int, ...], dtype: Any, fill: Any) -> ArraySpec:
        config = ArrayConfig(order=self.array.order, write_empty_chunks=False)
        return ArraySpec(shape, dtype, fill, config, default_buffer_prototype())


def _read_local(path: str, place: Any) -> Any:
    try:
        with pa.OSFile(path) as file:
            if isinstance(place, SuffixByteRequest):
                file.seek(file.size() - place.suffix)
            elif place:
                file.seek(place.start)
            data = file.read_buffer(place.end - place.start if isinstance(place, RangeByteRequest) else None)
    except FileNotFoundError:
        return None
    return np.frombuffer(data, np.uint8)


def _decompressed(compressors: Any, dtype: Any, shape: tuple[int, ...], order: Any, data: Any) -> Any:
    """The usual chunk, decoded in this thread and into Arrow's pool, whose pages need no faulting in."""
    for compressor in compressors:
        out = np.frombuffer(pa.allocate_buffer(math.prod(shape) * dtype.itemsize), np.uint8)
        out[-8:] = _UNWRITTEN[: len(out)]
        compressor.decode(data, out)
        # numcodecs accepts a chunk that is too short for `out`; without `out`, the reshape below refuses it.
        data = np.frombuffer(compressor.decode(data), np.uint8) if (out[-8:] == _UNWRITTEN[: len(out)]).all() else out
    return data.view(dtype).reshape(shape, order=order)


def _through(codecs: Any, data: Any, spec: ArraySpec) -> Any:
    (chunk,) = sync(codecs.decode([(spec.prototype.buffer.from_array_like(data), spec)]))
    return chunk.as_numpy_array()
