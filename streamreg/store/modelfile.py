"""The model file: a checksummed container of JSON and numeric arrays. docs/model-file.md describes it."""

import hashlib
import io
import json
import os
import struct
import zipfile
from typing import Any, TypeAlias

import numpy as np

from streamreg.errors import ModelFileError
from streamreg.filesystem import Path, Store
from streamreg.store.atomic import replace_revision

Revisions: TypeAlias = dict[str, str]  # for each file that an object was read from or saved to, its checksum then

FORMAT_VERSION = 1
_MAGIC = b"STREAMREG\n"
_HEADER = struct.Struct("<10sH32s")  # magic, format version, SHA-256 of the rest


def _located(path: Path, storage_options: dict[str, Any] | None) -> tuple[Store, str]:
    store = Store(os.fspath(path), storage_options)
    inside = store.path(os.fspath(path))
    return store, inside if store.remote else os.path.realpath(inside)


def _revision(head: bytes) -> str:
    return head[: _HEADER.size].hex()


def write_model(
    path: Path, state: dict[str, Any], revisions: Revisions, storage_options: dict[str, Any] | None
) -> None:
    """Replace the file whole. If `revisions` knows the file and it has changed since, raise ConflictError."""
    store, inside = _located(path, storage_options)
    data = _encoded(state)
    known = revisions.get(store.url(inside))
    replace_revision(store, inside, data, None if known is None else bytes.fromhex(known))
    revisions[store.url(inside)] = _revision(data)


def read_model(path: Path, storage_options: dict[str, Any] | None) -> tuple[dict[str, Any], Revisions]:
    store, inside = _located(path, storage_options)
    data = bytes(store.fs.cat_file(inside))
    return _decoded(data, store.url(inside)), {store.url(inside): _revision(data)}


def _encoded(state: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            arrays[name := f"array{len(arrays)}"] = value
            return {"$array": name}
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise TypeError(f"a {type(value).__name__} cannot be saved in a model. Use plain numbers, text and lists.")

    body = io.BytesIO()
    with zipfile.ZipFile(body, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(state, default=plain), zipfile.ZIP_DEFLATED, 1)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, hashlib.sha256(body.getbuffer()).digest()) + body.getbuffer()


def _decoded(data: bytes, name: str) -> dict[str, Any]:
    if not data.startswith(_MAGIC) or len(data) < _HEADER.size:
        raise ModelFileError(f"{name} is not a streamreg model file, or is damaged at its start. Check the path.")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, which is newer than the {FORMAT_VERSION} that this streamreg "
            "reads. Upgrade streamreg."
        )
    body = data[_HEADER.size :]
    if not version or hashlib.sha256(body).digest() != checksum:
        raise ModelFileError(f"{name} is damaged: its checksum does not match. Restore it from a copy, or fit again.")
    with zipfile.ZipFile(io.BytesIO(body)) as archive:

        def with_arrays(node: dict[str, Any]) -> Any:
            if isinstance(node.get("$array"), str) and len(node) == 1:
                return np.load(io.BytesIO(archive.read(f"{node['$array']}.npy")), allow_pickle=False)
            return node

        state: dict[str, Any] = json.loads(archive.read("model.json"), object_hook=with_arrays)
    return state
