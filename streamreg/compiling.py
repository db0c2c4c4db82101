"""What the kernels need of numba. Import a kernel only when it is about to run: that takes 0.5 s and 100 MB."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

_F = TypeVar("_F", bound=Callable[..., Any])

unsigned: Any = np.uint64  # such positions spare numba its check for negative indices

_BYTE, _WHOLE = ir.IntType(8), ir.IntType(32)


def compiled(function: _F, reordering: bool = False) -> _F:
    """Machine code that frees the GIL. `reordering` lets sums be made in any order, and so in vector registers."""
    fastmath = {"reassoc", "contract"} if reordering else False
    jit = partial(njit, function, nogil=True, error_model="numpy", fastmath=fastmath)
    try:
        return cast(_F, jit(cache=True))
    except RuntimeError:  # no folder is writable, as in many containers, so each process compiles anew
        return cast(_F, jit())


def _prefetch(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], _BYTE.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _WHOLE, _WHOLE, _WHOLE])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(instruction, [pointer, _WHOLE(0), _WHOLE(3), _WHOLE(1)])  # to read, to keep, data

    return types.void(types.uint64), generate


def _number_at(context: Any, address: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = builder.inttoptr(arguments[0], context.get_data_type(like).as_pointer())
        return builder.load(builder.gep(numbers, [arguments[1]]), align=1)

    return like(types.int64, types.uint64, like), generate


prefetch = intrinsic(_prefetch)  # (address): start loading it into the cache; any address is harmless
number_at = intrinsic(_number_at)  # (address, index, a number of the type to read), with no check of bounds
