"""Running kernels over blocks of rows, on the idle cores of a shared pool.

Block boundaries depend only on the data, so results are the same for any number of threads.
Progress is updated, and cancellation is checked, between blocks.
"""

import itertools
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from cfbench._arrays import Array, iter_chunks
from cfbench._runtime.progress import EtaEstimator, ProgressStatus
from cfbench._runtime.resources import get_available_cores

type Block = tuple[int, int]  # The start and stop of a range of rows.


class CorePool:
    """A limit of `core_count` running threads, shared by tasks and the kernels that they call."""

    def __init__(self, core_count: int, initializer: Callable[[], object] | None = None) -> None:
        self.core_count = core_count
        self.semaphore = threading.Semaphore(core_count)
        self.executor = ThreadPoolExecutor(core_count, "cfbench-kernel", initializer)
        self.cancel_event = threading.Event()


class TaskProgress:
    """The state of a running task: its core pool, its stage, and an estimator per active loop."""

    def __init__(self, core_pool: CorePool) -> None:
        self.core_pool = core_pool
        self.active_loops: list[EtaEstimator] = []
        self.stage = ""
        self.is_composite_stage = False

    def get_status(self) -> ProgressStatus:
        """Return the stage, and the progress of the outermost loop of more than one step.

        A composite stage reports only a loop over its jobs, since an inner loop does not predict
        the stage's duration.
        """
        loops = [loop for loop in list(self.active_loops) if loop.step_count > 1]
        if self.is_composite_stage:
            loops = [loop for loop in loops if not loop.is_uniform]
        return (loops[0].get_status() if loops else ProgressStatus())._replace(stage=self.stage)

    def estimate_remaining_seconds(self, warmup_seconds: float = 2) -> float:
        """Estimate the time until the active loops end, excluding any work that follows them."""
        loops = list(self.active_loops)
        return max((loop.estimate_remaining_seconds(warmup_seconds) for loop in loops), default=0)

    def raise_if_cancelled(self) -> None:
        if self.core_pool.cancel_event.is_set():
            raise CancelledError

    @contextmanager
    def track_loop(self, step_count: int, is_uniform: bool) -> Iterator[EtaEstimator]:
        """Yield a new estimator, which is in `active_loops` for the duration of the block."""
        self.active_loops.append(estimator := EtaEstimator(step_count, is_uniform))
        try:
            yield estimator
        finally:
            self.active_loops.remove(estimator)

    @contextmanager
    def acquire_core(self) -> Iterator[None]:
        """Wait for a core, and hold it while the block runs with this as the current task."""
        with self.core_pool.semaphore, _current_progress.set(self):
            self.raise_if_cancelled()
            yield


_current_progress: ContextVar[TaskProgress | None] = ContextVar("progress", default=None)


@cache
def _get_default_core_pool() -> CorePool:
    """Return the pool for kernels that are called outside any task."""
    core_pool = CorePool(get_available_cores())
    core_pool.semaphore.acquire()  # The calling thread occupies one core.
    return core_pool


def _reset_after_fork() -> None:
    _get_default_core_pool.cache_clear()
    _current_progress.set(None)


# A forked process has none of its parent's threads, so waiting for them would deadlock.
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)


def _get_current_progress() -> TaskProgress:
    return _current_progress.get() or TaskProgress(_get_default_core_pool())


def raise_if_cancelled() -> None:
    """Raise CancelledError if the current task is cancelled. For loops of unknown length."""
    _get_current_progress().raise_if_cancelled()


@contextmanager
def release_core() -> Iterator[None]:
    """Return this thread's core to the pool while the block waits for another thread."""
    semaphore = _get_current_progress().core_pool.semaphore
    semaphore.release()
    try:
        yield
    finally:
        semaphore.acquire()


def begin_stage(name: str, is_composite: bool = False) -> None:
    """Set the current task's stage. A composite stage fits several models, and has no ETA."""
    progress = _get_current_progress()
    progress.raise_if_cancelled()
    progress.stage = name
    progress.is_composite_stage = is_composite


def track_progress(step_count: int, is_uniform: bool = True) -> Iterator[int]:
    """Yield `range(step_count)`, updating progress and checking for cancellation at each step.

    Steps of unequal cost need `is_uniform=False`, which reports their count without an ETA.
    """
    progress = _get_current_progress()
    with progress.track_loop(step_count, is_uniform) as estimator:
        for step in range(step_count):
            progress.raise_if_cancelled()
            estimator.update_progress(step / step_count)
            yield step


def partition_by_size(row_count: int, block_size: int) -> list[Block]:
    """Partition the rows into consecutive blocks of at most `block_size` rows."""
    return [(rows.start, rows.stop) for rows in iter_chunks(row_count, block_size)]


def partition_by_cost(row_costs: Array, cost_per_block: float) -> list[Block]:
    """Partition the rows into consecutive blocks that each cost about `cost_per_block`."""
    block_indices = np.cumsum(row_costs, dtype=np.float64) // cost_per_block
    boundaries = np.flatnonzero(np.diff(block_indices)) + 1
    return list(itertools.pairwise([0, *boundaries.tolist(), len(row_costs)]))


def run_blocks_sequential(
    blocks: Sequence[Block], function: Callable[..., Any], *arguments: Any
) -> None:
    """Call `function(start, stop, *arguments)` for each of `blocks` in order, on this thread."""
    for index in track_progress(len(blocks)):
        function(*blocks[index], *arguments)


def run_blocks_parallel(
    blocks: Sequence[Block],
    function: Callable[..., Any],
    *arguments: Any,
    allocate_buffers: Callable[[], tuple[Any, ...]] = tuple,
    max_threads: float = math.inf,
    is_uniform: bool = True,
) -> None:
    """Call `function(start, stop, *arguments, *buffers)` for each of `blocks`, in parallel.

    The calling thread processes blocks too. Before each, it starts a worker on every idle core.

    Args:
        blocks: Ranges of rows that can be processed independently.
        function: The function to call for each block.
        arguments: Further arguments, which all threads share.
        allocate_buffers: Returns the `buffers` of one thread, and is called once per thread.
        max_threads: The maximum number of threads, including the calling thread.
        is_uniform: Whether the blocks cost about the same, so that an ETA can be reported.
    """
    progress = _get_current_progress()
    core_pool = progress.core_pool
    pending_blocks = deque(blocks)
    workers: list[Future[None]] = []
    completed_counter = itertools.count(1)

    def process_blocks() -> Iterator[None]:
        """Process pending blocks until none is left, yielding before each."""
        buffers = allocate_buffers()
        while True:
            progress.raise_if_cancelled()
            try:
                block = pending_blocks.popleft()
            except IndexError:
                return
            yield
            function(*block, *arguments, *buffers)
            estimator.update_progress(next(completed_counter) / len(blocks))

    def run_worker() -> None:
        try:
            with _current_progress.set(progress):
                deque(process_blocks(), maxlen=0)
        finally:
            core_pool.semaphore.release()

    with progress.track_loop(len(blocks), is_uniform) as estimator:
        try:
            for _ in process_blocks():
                max_workers = min(len(pending_blocks), max_threads - 1)
                while len(workers) < max_workers and core_pool.semaphore.acquire(blocking=False):
                    workers.append(core_pool.executor.submit(run_worker))
        finally:
            pending_blocks.clear()
            wait(workers)
    for worker in workers:
        worker.result()


def parallel_map[T, R](
    function: Callable[[T], R], inputs: Iterable[T], max_threads: float = math.inf
) -> list[R]:
    """Return `list(map(function, inputs))`, computed on at most `max_threads` threads."""
    values: list[Any] = list(inputs)

    def map_value(index: int, _stop: int) -> None:
        values[index] = function(values[index])

    blocks = partition_by_size(len(values), 1)
    run_blocks_parallel(blocks, map_value, max_threads=max_threads, is_uniform=False)
    return values
