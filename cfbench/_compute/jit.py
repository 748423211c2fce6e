"""Decorators that compile Python functions to kernels with numba, and cache them on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target

_CPU_DESCRIPTION = repr(cpu_target.target_context.codegen().magic_tuple())
HAS_AVX512 = "+avx512f" in _CPU_DESCRIPTION
_SHARED_SOURCE_FILES = ("jit.py", "simd.py", "cholesky.py", "cooccurrence.py", "selection.py")
# numba invalidates a cached kernel only when its own file changes, so the kernel's name includes a
# hash of the shared sources. The hash covers the CPU too, or different CPUs that share a home
# directory could overwrite each other's code.
_CACHE_TAG = zlib.crc32(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED_SOURCE_FILES)
    + _CPU_DESCRIPTION.encode()
)
_NUMBA_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Reference counting and the unused C wrapper would both add to the compile time.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """A kernel cache that treats any error, such as a truncated file or a full disk, as a miss."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()  # A corrupt index would prevent saving the recompiled code.
            return None
        # Two processes that save concurrently can assign one file name to two signatures.
        return compiled if compiled and compiled.signature.args == tuple(signature) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function of arrays and scalars. It runs without the GIL and cannot allocate.

    Access a matrix's rows by index: a loop over a row from `for row in matrix` is not vectorised.
    """
    function.__qualname__ += f"_{_CACHE_TAG:08x}"
    compiled = numba.njit(**_NUMBA_OPTIONS)(function)
    with suppress(RuntimeError):  # numba found no writable cache directory.
        compiled._cache = _FaultTolerantCache(function)
    return cast(Function, compiled)


class _InlineLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The compiled code of a `jit_inline` function."""

    def _optimize_final_module(self) -> None:
        """Skip optimisation, since each kernel optimises the code that it inlines."""


class _InlineCompiler(Compiler):  # type: ignore[misc]
    """A compiler pipeline that emits code into an `_InlineLibrary`."""

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *arguments: Any) -> None:
        library = _InlineLibrary(target_context.codegen(), "inline")
        super().__init__(typing_context, target_context, library, *arguments)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is inlined into kernels, and cannot be called from Python.

    Define it in the kernel's file or in one of `_SHARED_SOURCE_FILES`, so that editing it
    invalidates the cached kernel.
    """
    options = {**_NUMBA_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(pipeline_class=_InlineCompiler, **options)(function))
