"""Summing a block where it lies, if numba works in this process."""

import warnings

from streamreg.block import Floats, InPlace, Ints

_failed = False


def gram_in_place(block: InPlace, weights: Floats | None, shift: Floats, suspects: Ints, fits: Floats) -> Floats | None:
    """`tiled_gram`, or None. The kernel is loaded unasked, so a fit must not depend on it."""
    global _failed
    if _failed:
        return None
    try:
        from streamreg.moments.tiles import tiled_gram

        return tiled_gram(block, weights, shift, suspects, fits)
    except Exception as error:  # such as a full disk or a damaged cache, for which numba has no errors of its own
        _failed = True
        warnings.warn(
            f"numba cannot run the compiled kernel ({error!r}), so BLAS makes the same sums more slowly. Point "
            'NUMBA_CACHE_DIR at a new folder, or turn the kernel off: dask.config.set({"streamreg.compile": False}).',
            RuntimeWarning,
            stacklevel=1,  # not `errors.warn`: the tests fail on a RuntimeWarning only if it points into streamreg
        )
        return None
