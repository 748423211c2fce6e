"""Limiting BLAS to one thread, so that its summation order does not depend on the core count.

In some BLAS libraries the limit is thread-local. In others it is process-wide, and then only the
thread that set it may restore it.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads scipy's BLAS, so that the limit applies to it)
from threadpoolctl import ThreadpoolController

_ACCELERATE_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_ACCELERATE_SINGLE_THREADED = 1  # BLAS_THREADING_SINGLE_THREADED in vecLib's thread_api.h.


def _set_accelerate_threading(mode: int | None) -> int | None:
    """Set the calling thread's mode in Apple's Accelerate, which threadpoolctl does not support.

    Return the previous mode, or None if there is no such setting, as before macOS 15.
    """
    if mode is None or (accelerate := _load_accelerate()) is None:
        return None
    previous_mode = int(accelerate.BLASGetThreading())
    accelerate.BLASSetThreading(mode)
    return previous_mode


@cache
def _load_accelerate() -> ctypes.CDLL | None:
    """Return the Accelerate library, or None if it is absent or has no threading setting."""
    with suppress(OSError):
        library = ctypes.CDLL(_ACCELERATE_PATH)
        return library if hasattr(library, "BLASSetThreading") else None
    return None


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _set_single_threaded() -> Any:
    """Limit BLAS to one thread, and return the limiter that can restore the previous limits."""
    return _get_blas_controller().limit(limits=1)


class _ProcessLimit:
    """A reference-counted BLAS limit, set on the first entry and restored on the last exit.

    A dedicated owner thread does both, since the entry and the exit may be on different threads.
    """

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                _get_blas_controller()
                self._owner_thread = ThreadPoolExecutor(1, thread_name_prefix="cfbench-blas")
                self._limiter = self._owner_thread.submit(_set_single_threaded).result()
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                with self._owner_thread:
                    self._owner_thread.submit(self._limiter.restore_original_limits).result()

    def apply_to_current_thread(self) -> None:
        """Apply the limit to the calling thread, if the limit is still active.

        A pool's thread can start after the last exit, when nothing would restore its limit.
        """
        with self._lock:
            if self._reference_count:
                _set_single_threaded()
                _set_accelerate_threading(_ACCELERATE_SINGLE_THREADED)


_process_limit = _ProcessLimit()
apply_blas_limit_to_thread = _process_limit.apply_to_current_thread
# A forked process inherits neither the owner thread nor the threads that hold references.
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_process_limit.reset_state)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block. Blocks on different threads may overlap."""
    previous_mode = _set_accelerate_threading(_ACCELERATE_SINGLE_THREADED)
    try:
        with _process_limit, _set_single_threaded():
            yield
    finally:
        _set_accelerate_threading(previous_mode)
