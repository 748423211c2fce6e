"""Checkpoints of a run's finished tasks, and atomic publication of its results directory."""

import errno
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from cfbench._io.files import format_path, write_atomically
from cfbench._io.npz import (
    CORRUPT_ARCHIVE_ERRORS,
    LazyNpzReader,
    read_npz_arrays,
    read_npz_header,
    write_npz,
)
from cfbench._runtime.progress import ProgressListener
from cfbench.errors import InputError
from cfbench.execution.evaluation import TaskResult
from cfbench.execution.tasks import Task
from cfbench.results.reader import (
    CHECKPOINT_DIRECTORY_NAME,
    RECORD_FILE_NAME,
    open_results_directory,
)


class CheckpointStore:
    """The directories of one run: its checkpoints, its staged results and its published results.

    Attributes:
        is_resumable: False if the run's code cannot be fingerprinted, so that a later run must not
            reuse its checkpoints.
        results_directory: Where the results are published.
        checkpoint_directory: Has one file per finished task until the run completes.
        written_directory: Where this run's results are after `publish_results`. It is the staging
            directory if an earlier run's results were kept.
    """

    def __init__(self, output_directory: Path, run_name: str, is_resumable: bool = True) -> None:
        self.is_resumable = is_resumable
        self.results_directory = output_directory / run_name
        self.checkpoint_directory = output_directory / CHECKPOINT_DIRECTORY_NAME / run_name
        # A sibling of the results directory, so that relative paths are valid in both.
        digest = hashlib.sha256(run_name.encode()).hexdigest()[:16]
        self._staging_directory = self.results_directory.resolve().with_name(f".staging-{digest}")
        self.written_directory = self.results_directory

    def is_complete(self, listener: ProgressListener) -> bool:
        """Return whether valid results exist with no failure or unfinished rerun, and log if so."""
        try:
            if self.checkpoint_directory.exists() or _read_failures(self.results_directory):
                return False
        except InputError:
            return False
        listener.log_message(f"{format_path(self.results_directory)} is already complete")
        return True

    @contextmanager
    def acquire_lock(self, resume: bool, listener: ProgressListener) -> Iterator[None]:
        """Lock the run against other processes, and create the checkpoint directory.

        Existing checkpoints are deleted first unless `resume`. They are deleted on exit too, except
        that a resumable run keeps them if the block raises or its results were not published.
        """
        if resume and not self.is_resumable:
            listener.log_message(
                "Cannot resume: a plug-in is registered in memory, or imports code that is neither "
                "beside it nor installed, so its code may have changed"
            )
        try:
            self.checkpoint_directory.parent.mkdir(parents=True, exist_ok=True)
            lock = self._acquire_file_lock(listener)
        except OSError as error:
            raise InputError(
                f"cannot write to {format_path(self.results_directory.parent)}: {error.strerror}. "
                "Change `out` (--out)"
            ) from None
        try:
            if not resume and self.checkpoint_directory.exists():
                shutil.rmtree(self.checkpoint_directory)
            self.checkpoint_directory.mkdir(exist_ok=True)
            yield
            if self.written_directory == self.results_directory:
                shutil.rmtree(self.checkpoint_directory)
        finally:
            if not self.is_resumable:
                shutil.rmtree(self.checkpoint_directory, ignore_errors=True)
            if self.written_directory == self.results_directory:
                shutil.rmtree(self._staging_directory, ignore_errors=True)
            with suppress(OSError):  # filelock makes a waiting process retry with a new file.
                self._get_lock_path("lock").unlink()
            lock.release()

    def _get_lock_path(self, suffix: str) -> Path:
        return self.checkpoint_directory.with_name(f"{self.checkpoint_directory.name}.{suffix}")

    def _acquire_file_lock(self, listener: ProgressListener) -> BaseFileLock:
        """Block until this process holds the run's lock, with a message if it has to wait."""

        def wait_for_lock(lock: BaseFileLock, hint: str = "") -> BaseFileLock:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                path = format_path(self.results_directory)
                listener.log_message(f"Waiting for another process that is writing {path}{hint}")
                lock.acquire()
            return lock

        try:
            return wait_for_lock(FileLock(self._get_lock_path("lock")))
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP):
                raise
        # The file system does not support locks, so the existence of a file serves as one.
        lock_path = self._get_lock_path("claim")
        hint = f". If there is none, delete {format_path(lock_path)}"
        return wait_for_lock(SoftFileLock(lock_path), hint)

    def _get_checkpoint_path(self, task: Task) -> Path:
        return self.checkpoint_directory / f"{task.key}.npz"

    def save_result(self, task: Task, task_result: TaskResult) -> None:
        """Write a checkpoint and clear `task_result.arrays`, unless `error` or `model` is set."""
        # A failure can be transient, such as a lack of memory, so a resumed run must retry it.
        if task_result.error is None and task_result.model is None:
            header = {**vars(task_result), "arrays": {}}
            write_npz(self._get_checkpoint_path(task), header, task_result.arrays)
            task_result.arrays = {}

    def load_result(self, task: Task) -> TaskResult | None:
        """Return the result of `task` without arrays, or None if it has no valid checkpoint."""
        path = self._get_checkpoint_path(task)
        try:
            read_npz_arrays(path)  # Verify the whole file: a crash can leave it incomplete.
            return TaskResult(**read_npz_header(path))
        except CORRUPT_ARCHIVE_ERRORS:
            return None

    def open_arrays(self, task: Task) -> LazyNpzReader:
        """Return a reader of the arrays that `save_result` wrote for `task`."""
        return LazyNpzReader(self._get_checkpoint_path(task))

    def _find_new_failures(self) -> list[str]:
        """Return the models that failed in the staged results, but not in the published ones."""
        try:
            old_failures = _read_failures(self.results_directory)
        except InputError:
            return []
        failures = _read_failures(self._staging_directory)
        return [label for label in failures if label not in old_failures]

    @contextmanager
    def publish_results(self, listener: ProgressListener) -> Iterator[Path]:
        """Yield an empty staging directory, and move its files to `results_directory` on exit.

        They stay in the staging directory if they would replace a model's scores with a failure.
        """
        staging, destination = self._staging_directory, self.results_directory
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        yield staging
        if not destination.exists():
            staging.rename(destination.resolve())
            return
        if failed_labels := self._find_new_failures():
            self.written_directory = staging
            listener.log_message(
                f"Kept {format_path(destination)}, which has scores for {', '.join(failed_labels)} "
                "from an earlier run. --resume retries only the failed fits"
            )
            return
        # This is a rerun. A directory cannot be replaced atomically, but each file can, so the
        # directory is always complete, and files that the user added to it are preserved.
        paths = [path.relative_to(staging) for path in staging.rglob("*") if path.is_file()]
        for path in sorted(paths, key=lambda path: path.name == RECORD_FILE_NAME):
            with write_atomically(destination / path) as temp_path:
                (staging / path).move(temp_path)
        published_paths = {destination / path for path in paths}
        for stale_path in set(destination.glob("confusion/*.csv")) - published_paths:
            stale_path.unlink(missing_ok=True)


def _read_failures(directory: Path) -> dict[str, str]:
    """Return the failures in a results directory, by model label. Raise InputError if invalid."""
    return open_results_directory(directory).failures
