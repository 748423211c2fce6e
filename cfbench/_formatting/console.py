"""Terminal output: tables on standard output, and progress and messages on standard error."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, override

from rich.cells import cell_len

from cfbench._formatting.tables import Cell, Table
from cfbench._formatting.text import escape_unprintable
from cfbench._runtime.progress import ProgressListener, ProgressStatus

_STATUS_INTERVAL_SECONDS = 10  # Between status lines, when standard error is not a terminal.
_FALLBACK_WIDTH = 130  # In columns, when standard output is not a terminal.


def print_message(message: str) -> None:
    """Print `message` on standard error, with unprintable characters other than newline escaped."""
    # A single write keeps the lines of different threads from interleaving.
    sys.stderr.write("".join(f"{escape_unprintable(line)}\n" for line in message.split("\n")))
    sys.stderr.flush()


def print_tables(tables: Iterable[Table]) -> None:
    """Print each non-empty table on standard output.

    If a table is wider than the terminal, its standard deviations move to lines of their own. It is
    never truncated, since that would drop digits.
    """
    terminal_width = shutil.get_terminal_size((_FALLBACK_WIDTH, 0)).columns
    for table in filter(None, tables):
        lines = _format_lines(table, [[cell.text for cell in row] for row in table.rows])
        if max(map(cell_len, lines)) > terminal_width:
            lines = _format_lines(table, [line for row in table.rows for line in _split_stds(row)])
        body = [escape_unprintable(table.title), *lines, escape_unprintable(table.note)]
        print("", *filter(None, body), sep="\n", flush=True)


def _split_stds(row: Sequence[Cell]) -> list[list[str]]:
    """Split `row` into a row of values and, if it has any, a row of standard deviations."""
    partitions = [
        (cell.text, "", "") if cell.numeric_value is None else cell.text.partition(" ± ")
        for cell in row
    ]
    values = [value for value, _, _ in partitions]
    stds = [std and f"±{std}" for _, _, std in partitions]
    return [values, stds] if any(stds) else [values]


def _format_lines(table: Table, rows: list[list[str]]) -> list[str]:
    """Return the headers of `table`, a separator and `rows`, as escaped and aligned lines."""
    rows = [list(map(escape_unprintable, row)) for row in (table.headers, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * min(width, 60) for width in widths])
    numeric = table.get_numeric_column_mask()
    return ["  ".join(map(_pad_text, row, widths, numeric, strict=True)).rstrip() for row in rows]


def _pad_text(text: str, width: int, align_right: bool) -> str:
    """Pad `text` with spaces to `width` terminal cells."""
    padding = " " * (width - cell_len(text))
    return padding + text if align_right else text + padding


@dataclass(eq=False)
class _TrackedTask:
    """A running task, as passed to `track_task`."""

    description: str
    get_status: Callable[[], ProgressStatus]
    is_subtask: bool
    start_time: float = field(default_factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def format_status(self) -> tuple[float | None, str]:
        """Return the completed fraction, or None if it is unknown, and the status text."""
        stage, completed_steps, step_count, remaining_seconds = self.get_status()
        clauses = [f"{_format_duration(self.elapsed_seconds)} so far", stage]
        completed_fraction = completed_steps / step_count if step_count > 1 else None
        if completed_fraction is not None:
            clauses.append(f"{completed_steps:,} of {step_count:,} done")
        if remaining_seconds >= 1:
            scope = "for the rest of these steps" if step_count else "left"
            clauses.append(f"about {_format_duration(remaining_seconds)} {scope}")
        return completed_fraction, ", ".join(filter(None, clauses))


def _format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


class ConsoleListener(ProgressListener):
    """Displays messages and progress on standard error. Use it as a context manager.

    A terminal gets live progress bars. Any other stream gets a line when a task starts, and a
    status line every ten seconds.
    """

    def __init__(self) -> None:
        self._tasks: list[_TrackedTask] = []
        self._stop_event = threading.Event()
        self._live_display: Any = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live_display = Live(
                console=Console(stderr=True),
                get_renderable=self._render_progress_bars,
                transient=True,
                redirect_stdout=False,
            )
            self._live_display.start()
        else:
            threading.Thread(target=self._print_status_periodically, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        if self._live_display:
            self._live_display.stop()

    @override
    def display_message(self, message: str) -> None:
        if self._live_display:
            self._live_display.console.out(escape_unprintable(message), highlight=False)
        else:
            print_message(escape_unprintable(message))

    @contextmanager
    @override
    def track_task(
        self, description: str, get_status: Callable[[], ProgressStatus], is_subtask: bool = False
    ) -> Iterator[None]:
        task = _TrackedTask(escape_unprintable(description), get_status, is_subtask)
        if not self._live_display and not is_subtask:
            print_message(task.description)
        self._tasks.append(task)
        try:
            yield
        finally:
            self._tasks.remove(task)

    def _print_status_periodically(self) -> None:
        """Print the status of the tasks that have run for over 2 s, until the listener exits."""
        while not self._stop_event.wait(_STATUS_INTERVAL_SECONDS):
            if tasks := [task for task in list(self._tasks) if task.elapsed_seconds > 2]:
                statuses = (f"{task.description}: {task.format_status()[1]}" for task in tasks)
                print_message("; ".join(statuses))

    def _render_progress_bars(self) -> Any:
        """Return a rich grid with the description, bar and status of each running task."""
        from rich.progress_bar import ProgressBar
        from rich.table import Table as RichTable
        from rich.text import Text

        grid = RichTable.grid(padding=(0, 1))
        for task in list(self._tasks):
            fraction, status = task.format_status()
            bar = ProgressBar(total=1, completed=fraction or 0, width=24, pulse=fraction is None)
            label = f"  {task.description}" if task.is_subtask else task.description
            grid.add_row(Text(label), bar, Text(status))
        return grid
