"""Compilation of numerical loops with numba."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np

from msdmine.core.jit_cache import KernelCache
from msdmine.core.ragged import Array

# Allows vectorized sums but, unlike full fast-math, preserves NaN and infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_CACHE_LINE_BYTES = 64


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, to run without the GIL, and cache it if possible."""
    options: Any = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    # No C code calls a kernel, and wrappers take time to compile.
    options["no_cfunc_wrapper"] = True
    dispatcher: Any = numba.njit(**options)(function)
    # A read-only install without a home directory has no cache location.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return zeros aligned to a cache line, so that no SIMD load spans two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


@kernel
def initialize_numba() -> None:
    """Do nothing. The first call of any kernel triggers numba's lazy initialization."""
