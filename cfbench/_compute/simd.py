"""A numba type for SIMD vectors of 16 float32 lanes, for kernels that loop over factors.

LLVM's auto-vectoriser spends most of a short loop on alias checks and remainder elements. With rows
padded to a multiple of SIMD_WIDTH, `load_vector`, `store_vector` and arithmetic compile to vector
instructions, split to the CPU's register width, and the summation order is fixed.

An intrinsic's first parameter is numba's typing context, which callers omit.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from cfbench._arrays import Float32Array
from cfbench._compute.jit import jit_inline

SIMD_WIDTH = 16
_IR_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_IR_INT32 = ir.IntType(32)


def compute_padded_width(width: int) -> int:
    """Round `width` up to a multiple of SIMD_WIDTH."""
    return -(-width // SIMD_WIDTH) * SIMD_WIDTH


def allocate_padded_matrix(row_count: int, column_count: int) -> Float32Array:
    """Return zeros, with rows padded to a multiple of SIMD_WIDTH and aligned to cache lines."""
    size = row_count * compute_padded_width(column_count)
    buffer = np.zeros(size + SIMD_WIDTH, np.float32)
    start = -buffer.ctypes.data // 4 % SIMD_WIDTH
    return buffer[start : start + size].reshape(row_count, compute_padded_width(column_count))


class _VectorType(types.Type):  # type: ignore[misc]
    """The numba type of a SIMD vector."""


_vector_type = _VectorType("SimdVector")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _IR_VECTOR)
)


def _broadcast_to_vector(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Emit code that repeats a scalar `value` in every lane. A vector is returned unchanged."""
    if value_type == _vector_type:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(_IR_VECTOR(ir.Undefined), scalar, _IR_INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_IR_INT32, SIMD_WIDTH)(None))


def _broadcast_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    typed_arguments = zip(signature.args, arguments, strict=True)
    return [_broadcast_to_vector(context, builder, *argument) for argument in typed_arguments]


def _register_operator(operation: Any, instruction: str) -> None:
    """Implement the binary `operation` on vectors, or a vector and a scalar, by `instruction`."""
    type_callable(operation)(
        lambda _: lambda a, b: _vector_type if _vector_type in (a, b) else None
    )

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _broadcast_arguments(context, builder, signature, arguments)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    lower_builtin(operation, _vector_type, _vector_type)(generate_ir)
    lower_builtin(operation, _vector_type, types.Number)(generate_ir)
    lower_builtin(operation, types.Number, _vector_type)(generate_ir)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.isub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Apply numba's untyped `intrinsic` decorator, with a signature that mypy accepts."""
    return intrinsic(definition)  # type: ignore[no-any-return]


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a vector pointer to `array[row, column]`, which are the first three `arguments`."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, arguments[1:3])
    return builder.bitcast(pointer, _IR_VECTOR.as_pointer())


def _is_contiguous_float32_matrix(array_type: Any) -> bool:
    return (array_type.dtype, array_type.ndim, array_type.layout) == (types.float32, 2, "C")


@_define_intrinsic
def load_vector(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return `array[row, column : column + SIMD_WIDTH]` as a vector."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, arguments), align=4)

    if not _is_contiguous_float32_matrix(array):
        return None
    return _vector_type(array, types.intp, types.intp), generate_ir


@_define_intrinsic
def store_vector(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Set `array[row, column : column + SIMD_WIDTH]` to `value`, a vector or a scalar."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _broadcast_to_vector(context, builder, value, arguments[3])
        builder.store(vector, _get_vector_pointer(context, builder, signature, arguments), align=4)

    if not _is_contiguous_float32_matrix(array):
        return None
    return types.void(array, types.intp, types.intp, value), generate_ir


@_define_intrinsic
def prefetch_address(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch the cache line that holds `array[row, column]`."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_IR_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The flags mean read access, maximum temporal locality, and the data cache.
        builder.call(function, [address, _IR_INT32(0), _IR_INT32(3), _IR_INT32(1)])

    return types.void(array, types.intp, types.intp), generate_ir


@_define_intrinsic
def zeros(_: Any) -> Any:
    """Return a vector of zeros."""
    return _vector_type(), lambda *_: _IR_VECTOR(None)


@_define_intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`, by repeatedly adding its two halves."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            mask_type = ir.VectorType(_IR_INT32, half)
            low, high = (
                builder.shuffle_vector(vector, vector, mask_type(list(range(start, start + half))))
                for start in (0, half)
            )
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _IR_INT32(0))

    return types.float32(_vector_type), generate_ir


@_define_intrinsic
def select_if_greater(_: Any, value: Any, threshold: Any, fallback: Any) -> Any:
    """Return `value`, with `fallback` in each lane that is <= `threshold`. NaN is propagated."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, thresholds, fallbacks = _broadcast_arguments(context, builder, signature, arguments)
        return builder.select(builder.fcmp_unordered(">", values, thresholds), values, fallbacks)

    return _vector_type(_vector_type, threshold, fallback), generate_ir


@_define_intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane of `value`."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_IR_VECTOR, [_IR_VECTOR])
        name = f"llvm.sqrt.v{SIMD_WIDTH}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, arguments)

    return _vector_type(_vector_type), generate_ir


@jit_inline
def dot(a: Float32Array, i: int, b: Float32Array, j: int) -> Any:
    """Return the inner product of the padded rows `a[i]` and `b[j]`."""
    products = zeros()
    for f in range(0, a.shape[1], SIMD_WIDTH):
        products += load_vector(a, i, f) * load_vector(b, j, f)
    return sum_lanes(products)
