"""Zarr arrays behind dask arrays. `dask.array.from_zarr` would read a lost chunk as the fill value."""

from typing import Any

import dask.config

from streamreg.errors import DataError
from streamreg.sources.dask_table import is_dask
from streamreg.sources.formats.zarr import is_zarr, located


def require_chunks(*collections: Any) -> None:
    """Refuse dask arrays whose graphs read a zarr array that lacks a chunk."""
    if dask.config.get("streamreg.absent-chunks", "raise") == "fill":
        return
    graphs = (c.dask for c in collections if is_dask(c) and hasattr(c, "chunks"))
    held = (
        layer[name]
        for graph in graphs
        for name, layer in getattr(graph, "layers", {}).items()
        if name.startswith("original-") and name in layer
    )
    for array in (getattr(value, "value", value) for value in held):
        if is_zarr(array) and (table := located(array)) and (key := table.first_absent_chunk()):
            raise DataError(
                f"chunk {key} of {table} is absent, and dask would read it as the fill value. If absent chunks "
                'do mean that, say so with dask.config.set({"streamreg.absent-chunks": "fill"}).'
            )
