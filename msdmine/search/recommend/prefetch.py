"""A software prefetch intrinsic for numba kernels that are bound by cache misses."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msdmine.core.ragged import Array

VALUES_PER_CACHE_LINE = 16  # Of four bytes each.


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An out-of-bounds `index` is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # Read, high locality, data cache.
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(f.type for f in flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, *flags])

    return types.void(array, index), generate_code


prefetch_element: Callable[[Array, int], None] = cast(Any, intrinsic(_define_prefetch))
