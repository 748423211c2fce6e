"""The execution context of every fit and prediction: a core pool, a BLAS limit and progress."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.sparse  # noqa: F401  (or CsrMatrix would import it in a worker thread)
from numba.core import event
from numba.core.registry import cpu_target

from cfbench._runtime.blas_threads import apply_blas_limit_to_thread, limit_blas_threads
from cfbench._runtime.parallel import CorePool, TaskProgress
from cfbench._runtime.progress import NULL_LISTENER, ProgressListener
from cfbench._runtime.resources import resolve_job_count


class _CompilationNotifier(event.Listener):  # type: ignore[misc]
    """Logs a message when numba first compiles a kernel in this process."""

    # Once per listener class, so that a silent call does not suppress a later call's display.
    notified_classes: set[type[ProgressListener]] = set()

    def __init__(self, listener: ProgressListener) -> None:
        self.listener = listener

    def on_start(self, _: Any) -> None:
        if type(self.listener) not in self.notified_classes:
            self.notified_classes.add(type(self.listener))
            self.listener.log_message(
                "Compiling kernels for this machine: a few seconds, the first time only"
            )

    def on_end(self, _: Any) -> None:
        pass


@cache
def initialize_numba() -> None:
    """Run numba's lazy imports now, so that they do not run in a worker thread."""
    importlib.import_module("numba.core.boxing")
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()


@contextmanager
def open_core_pool(n_jobs: int, listener: ProgressListener) -> Iterator[CorePool]:
    """Yield a pool of `n_jobs` cores, with BLAS limited to one thread.

    Leaving the block, as on Ctrl-C, cancels every task that is still running in the pool.
    """
    initialize_numba()
    core_pool = CorePool(n_jobs, initializer=apply_blas_limit_to_thread)
    notifier = event.install_listener("numba:compile", _CompilationNotifier(listener))
    with limit_blas_threads(), notifier:
        try:
            yield core_pool
        finally:
            core_pool.cancel_event.set()
            core_pool.executor.shutdown(wait=False)


@contextmanager
def open_task_context(
    description: str, listener: ProgressListener = NULL_LISTENER, n_jobs: int | None = None
) -> Iterator[None]:
    """Run the block on the calling thread as one task, with a core pool of its own."""
    with open_core_pool(resolve_job_count(n_jobs), listener) as core_pool:
        progress = TaskProgress(core_pool)
        with progress.acquire_core(), listener.track_task(description, progress.get_status):
            yield
