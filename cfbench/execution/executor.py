"""Running tasks in parallel, in local threads or on a Dask cluster."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from cfbench._runtime.blas_threads import apply_blas_limit_to_thread
from cfbench._runtime.context import open_core_pool
from cfbench._runtime.parallel import CorePool, TaskProgress
from cfbench._runtime.progress import NULL_LISTENER, ProgressListener, ProgressStatus
from cfbench._runtime.resources import get_available_memory, resolve_job_count
from cfbench.execution.checkpoints import CheckpointStore
from cfbench.execution.dask_backend import DaskBackend, connect_to_cluster
from cfbench.execution.evaluation import TaskResult, execute_tasks
from cfbench.execution.fit_predict import MAX_ENSEMBLE_FIT_ROWS
from cfbench.execution.split_cache import SplitCache
from cfbench.execution.tasks import Task, format_task_labels, group_tasks

# The memory of any task per data set row: its predictions, and the temporary arrays of its fit.
_BYTES_PER_ROW = 19
_ENSEMBLE_BYTES_PER_MEMBER_ROW = 48
# Larger tasks run with less concurrency, and their kernels use the idle cores.
_BYTES_PER_JOB = 3 * 10**9
_MAX_TASKS_PER_SEARCH = 16
_ETA_WARMUP_SECONDS = 30  # How long a loop must run before its time estimate is used.
_SLOW_FIT_SECONDS = 3600  # A fit with more remaining time than this gets a warning.
_POLL_INTERVAL_SECONDS = 0.2  # On Windows, Ctrl-C does not interrupt a blocking wait.


@dataclass(frozen=True)
class ExecutionOptions:
    """Options for running tasks. No result depends on them.

    Attributes:
        output_directory: The parent of the results directory and of the checkpoints.
        n_jobs: The number of cores to use, or None for the default.
        resume: Whether to reuse the checkpoints of an earlier run.
        scheduler_address: The address of a Dask scheduler, or None to run locally.
        listener: Receives progress and messages.
    """

    output_directory: Path
    n_jobs: int | None = None
    resume: bool = False
    scheduler_address: str | None = None
    listener: ProgressListener = NULL_LISTENER

    def __post_init__(self) -> None:
        resolve_job_count(self.n_jobs)  # Reject an invalid value before any data is read.


class _MemoryBudget:
    """A limit on the total estimated memory of the tasks that run concurrently."""

    def __init__(self, total_bytes: int) -> None:
        self.total_bytes, self.used_bytes = total_bytes, 0
        self.condition = threading.Condition()

    @contextmanager
    def reserve_memory(self, byte_count: int) -> Iterator[None]:
        """Block until `byte_count` is available or nothing else is reserved, and then hold it."""
        with self.condition:
            self.condition.wait_for(
                lambda: not self.used_bytes or self.used_bytes + byte_count <= self.total_bytes
            )
            self.used_bytes += byte_count
        try:
            yield
        finally:
            with self.condition:
                self.used_bytes -= byte_count
                self.condition.notify_all()


class Executor:
    """Runs the tasks of one data set, and checkpoints and caches their results by `Task.key`."""

    def __init__(
        self,
        split_cache: SplitCache,
        checkpoint_store: CheckpointStore,
        execution_options: ExecutionOptions,
        dask_backend: DaskBackend | None,
    ) -> None:
        self.split_cache = split_cache
        self.checkpoint_store = checkpoint_store
        self.dask_backend = dask_backend
        self.listener = execution_options.listener
        self.resume = execution_options.resume
        self.n_jobs = resolve_job_count(execution_options.n_jobs)
        self.task_results: dict[str, TaskResult] = {}

    def run_tasks(self, tasks: Sequence[Task], description: str) -> list[TaskResult]:
        """Return the result of each of `tasks`, running those that are not cached or resumable.

        `description` labels the progress display.
        """
        pending = {task.key: task for task in tasks if task.key not in self.task_results}
        if self.resume:
            load_result = self.checkpoint_store.load_result
            loaded = {key: result for key, task in pending.items() if (result := load_result(task))}
            self.task_results |= loaded
            if loaded:
                message = f"{description}: {len(loaded)} of {len(pending)} fits were already done"
                self.listener.log_message(message)
        if remaining := [task for key, task in pending.items() if key not in self.task_results]:
            self._schedule_tasks(remaining, description)
        return [self.task_results[task.key] for task in tasks]

    def _schedule_tasks(self, tasks: list[Task], description: str) -> None:
        """Group `tasks`, and run each group on the cluster if possible, or else locally."""

        def get_status() -> ProgressStatus:
            """Count the finished tasks. Their costs differ too much for a time estimate."""
            n_finished = sum(task.key in self.task_results for task in tasks)
            return ProgressStatus("", n_finished, len(tasks))

        with self.listener.track_task(description, get_status):
            budget = _MemoryBudget(min(get_available_memory() // 2, self.n_jobs * _BYTES_PER_JOB))
            max_tasks = budget.total_bytes // (_BYTES_PER_ROW * len(self.split_cache.dataset))
            groups = group_tasks(tasks, min(max(max_tasks, 1), _MAX_TASKS_PER_SEARCH))
            if self.dask_backend:
                remote_groups = [group for group in groups if not group[0].is_local]
                groups = [group for group in groups if group[0].is_local]
                for group, results in self.dask_backend.execute_groups(remote_groups):
                    self._store_results(group, results)
            if self.split_cache.capacity > 1:
                self._run_locally(groups, budget)
            else:  # Run large splits sequentially, so that only one is in memory.
                for _, split_groups in groupby(groups, lambda group: group[0].split_key):
                    self._run_locally(list(split_groups), budget)

    def _store_results(self, tasks: Sequence[Task], results: Sequence[TaskResult]) -> None:
        for task, result in zip(tasks, results, strict=True):
            self.checkpoint_store.save_result(task, result)
            self.task_results[task.key] = result

    def _estimate_memory(self, group: list[Task]) -> int:
        """Return the estimated peak memory of one group of tasks, in bytes."""
        dataset, spec = self.split_cache.dataset, group[0].spec
        n_rows = len(dataset)
        n_concurrent = len(group) if spec.neighbour_search_key else 1
        n_member_rows = len(group[0].members) * min(n_rows, MAX_ENSEMBLE_FIT_ROWS)
        return (
            spec.estimate_memory(len(dataset.user_ids), len(dataset.item_ids), n_rows)
            + n_concurrent * n_rows * _BYTES_PER_ROW
            + n_member_rows * _ENSEMBLE_BYTES_PER_MEMBER_ROW
        )

    def _run_locally(self, groups: list[list[Task]], budget: _MemoryBudget) -> None:
        """Run `groups` in a thread pool, and warn once about each slow fit.

        Threads share one copy of the data, and the kernels release the GIL.
        """
        monitored_groups: dict[TaskProgress, list[Task]] = {}

        def run_group(group: list[Task], core_pool: CorePool) -> None:
            byte_count = self._estimate_memory(group)
            progress = TaskProgress(core_pool)
            label = format_task_labels(group)
            tracker = self.listener.track_task(label, progress.get_status, is_subtask=True)
            with budget.reserve_memory(byte_count), progress.acquire_core(), tracker:
                monitored_groups[progress] = group
                readers = [self.checkpoint_store.open_arrays(task) for task in group[0].members]
                self._store_results(group, execute_tasks(group, self.split_cache, readers))

        for group in groups:
            group[0].spec.import_libraries()
        thread_pool = ThreadPoolExecutor(self.n_jobs, "cfbench-task", apply_blas_limit_to_thread)
        with open_core_pool(self.n_jobs, self.listener) as core_pool:
            try:
                pending = {thread_pool.submit(run_group, group, core_pool) for group in groups}
                while pending:
                    done, pending = wait(pending, _POLL_INTERVAL_SECONDS, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    for progress in list(monitored_groups):
                        seconds = progress.estimate_remaining_seconds(_ETA_WARMUP_SECONDS)
                        if seconds > _SLOW_FIT_SECONDS:
                            group = monitored_groups.pop(progress)
                            self.listener.log_message(_format_slow_fit_warning(group, seconds))
            finally:
                thread_pool.shutdown(wait=False, cancel_futures=True)


def _format_slow_fit_warning(tasks: list[Task], remaining_seconds: float) -> str:
    spec = tasks[0].spec
    fast_model = "svd-sgd" if spec.tags.gives_ratings else "rp3beta"
    hint = "" if spec.name == fast_model else f" With its defaults, {fast_model} is far faster."
    return (
        f"{format_task_labels(tasks)} will take about {remaining_seconds / 3600:.1f} hours.{hint} "
        "Ctrl-C stops it, and --resume keeps the fits that have finished"
    )


@contextmanager
def open_executor(
    split_cache: SplitCache, checkpoint_store: CheckpointStore, execution_options: ExecutionOptions
) -> Iterator[Executor]:
    """Yield an executor that holds the run's lock, and a cluster connection if one is set."""
    with ExitStack() as stack:
        dask_backend = None
        if address := execution_options.scheduler_address:
            dask_backend = stack.enter_context(connect_to_cluster(address, split_cache))
        with checkpoint_store.acquire_lock(execution_options.resume, execution_options.listener):
            yield Executor(split_cache, checkpoint_store, execution_options, dask_backend)
