"""Progress reporting: the listener interface and time estimates. Nothing here prints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

_MIN_STEPS_FOR_ESTIMATE = 3


class ProgressStatus(NamedTuple):
    """The progress of a task. A `step_count` or `remaining_seconds` of 0 means unknown."""

    stage: str = ""
    completed_steps: int = 0
    step_count: int = 0
    remaining_seconds: float = 0  # Until the last step ends, or the task if it has no `step_count`.


class EtaEstimator:
    """Estimates when a loop will end, by extrapolating its mean rate of progress.

    Attributes:
        start_time: The value of `time.monotonic()` when the loop started.
        step_count: The number of steps, or 0 if progress is reported only as a fraction.
        is_uniform: Whether the steps cost about the same. If not, there is no estimate.
    """

    def __init__(self, step_count: int = 0, is_uniform: bool = True) -> None:
        self.start_time = self._end_time = time.monotonic()
        self.step_count = step_count
        self.is_uniform = is_uniform
        self._completed_fraction = 0.0

    def update_progress(self, completed_fraction: float) -> None:
        """Record `completed_fraction`, from 0 to 1, and update the estimated end time."""
        self._completed_fraction = completed_fraction
        if completed_fraction > 0 and self.is_uniform:
            elapsed_seconds = time.monotonic() - self.start_time
            self._end_time = self.start_time + elapsed_seconds / completed_fraction

    def get_status(self) -> ProgressStatus:
        """Return the step counts, and the remaining time once enough steps have completed."""
        completed_steps = round(self._completed_fraction * self.step_count)
        has_estimate = completed_steps >= _MIN_STEPS_FOR_ESTIMATE or not self.step_count
        remaining_seconds = self.estimate_remaining_seconds() if has_estimate else 0
        return ProgressStatus("", completed_steps, self.step_count, remaining_seconds)

    def estimate_remaining_seconds(self, warmup_seconds: float = 2) -> float:
        """Return the estimate, or 0 within `warmup_seconds`, since a first step is often slow."""
        now = time.monotonic()
        return max(self._end_time - now, 0) if now - self.start_time >= warmup_seconds else 0


class ProgressListener:
    """Receives messages and task progress. This base class logs messages, and displays nothing."""

    def log_message(self, message: str) -> None:
        """Log `message` to the "cfbench" logger at INFO level, and pass it to `display_message`."""
        import logging  # `cfbench --help` imports this module, and does not need logging.

        # stacklevel=2 attributes the record to the caller.
        logging.getLogger("cfbench").info(message, stacklevel=2)
        self.display_message(message)

    def display_message(self, message: str) -> None:
        """Show `message` to the user. Subclasses override this, and not `log_message`."""

    @contextmanager
    def track_task(
        self, description: str, get_status: Callable[[], ProgressStatus], is_subtask: bool = False
    ) -> Iterator[None]:
        """Report a task as running for the duration of the block.

        Args:
            description: The label of the task.
            get_status: Returns the task's progress. It may be polled from any thread.
            is_subtask: Whether this is one of many tasks inside another.
        """
        yield


NULL_LISTENER = ProgressListener()
