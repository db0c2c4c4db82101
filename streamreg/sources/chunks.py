"""Reading rows of a zarr array chunk by chunk.

zarr's own indexing cannot tell a lost chunk from one full of the fill value, and copies each chunk once
more, which doubles its time. So chunks are fetched here, and only decoded by zarr.
"""

import asyncio
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.dtype import UInt64
from zarr.core.sync import sync
from zarr.registry import get_pipeline_class

from streamreg.batch import Column, Tiles
from streamreg.errors import DataError
from streamreg.sources.conventions import decoded

_NO_CHUNK = 2**64 - 1  # in a shard's index
_CHUNKS_AT_ONCE = 16


class ChunkedArray:
    """A zarr array of one or two dimensions. It keeps its last band of chunks, so read it in order."""

    def __init__(self, array: "zarr.Array[Any]", url: str, fill_absent: bool) -> None:
        self.array, self.url, self.fill_absent = array, url, fill_absent
        self.shape: tuple[int, ...] = array.shape
        self.chunks: tuple[int, ...] = array.chunks
        self.objects: tuple[int, ...] = array.shards or array.chunks  # the shape of one stored file
        self._band: tuple[int, list[Any]] = -1, []
        self._indexes: dict[tuple[int, ...], Any] = {}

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
            for at, chunk in zip(group, sync(self._chunks(group)), strict=True):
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

    async def _chunks(self, group: list[tuple[int, ...]]) -> list[Any]:
        return await asyncio.gather(*map(self._chunk, group))

    async def _chunk(self, at: tuple[int, ...]) -> Any:
        within = [size // chunk for size, chunk in zip(self.objects, self.chunks, strict=True)]
        stored, inner = zip(*map(divmod, at, within), strict=True)
        key = self.array.metadata.encode_chunk_key(stored)
        path = self.array.store_path / key
        try:
            if not self.array.shards:
                data = await path.get()
            else:
                if stored not in self._indexes:
                    self._indexes[stored] = asyncio.ensure_future(self._index(path, within))
                index = await self._indexes[stored]
                offset, size = (_NO_CHUNK, 0) if index is None else map(int, index[inner])
                data = (
                    None if offset == _NO_CHUNK else await path.get(byte_range=RangeByteRequest(offset, offset + size))
                )
            if data is not None:
                spec = self._spec(self.chunks, self.array.metadata.dtype, self.array.fill_value)
                return await _decode(self._codecs, data, spec)
        except MemoryError:
            raise
        except Exception as error:  # each codec raises errors of its own
            raise DataError(f"cannot read chunk {key} of {self.url}: {error}. Repair it, or write it again.") from error
        if not self.fill_absent:
            raise self.absent(key)
        return np.full(self.chunks, self.array.fill_value or 0, self.array.dtype)

    async def _index(self, path: Any, within: list[int]) -> Any:
        sharding: Any = self.array.metadata.codecs[0]  # type: ignore[union-attr]
        codecs = get_pipeline_class().from_codecs(sharding.index_codecs)
        spec = self._spec((*within, 2), UInt64(endianness="little"), _NO_CHUNK)
        size = codecs.compute_encoded_size(16 * int(np.prod(within)), spec)
        at_end = "end" in str(sharding.index_location)
        data = await path.get(byte_range=SuffixByteRequest(size) if at_end else RangeByteRequest(0, size))
        return None if data is None else await _decode(codecs, data, spec)

    @cached_property
    def _codecs(self) -> Any:
        if self.array.shards:
            return get_pipeline_class().from_codecs(self.array.metadata.codecs[0].codecs)  # type: ignore[union-attr]
        return self.array.async_array.codec_pipeline

    def _spec(self, shape: tuple[int, ...], dtype: Any, fill: Any) -> ArraySpec:
        config = ArrayConfig(order=self.array.order, write_empty_chunks=False)
        return ArraySpec(shape, dtype, fill, config, default_buffer_prototype())


async def _decode(codecs: Any, data: Any, spec: ArraySpec) -> Any:
    (chunk,) = await codecs.decode([(data, spec)])
    return chunk.as_numpy_array()
