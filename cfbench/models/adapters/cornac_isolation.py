"""Isolation of calls into Cornac, which uses global RNGs and thread pools, and prints."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from cfbench._runtime.parallel import raise_if_cancelled
from cfbench.models.adapters.global_rngs import lock_global_rngs

# Even a disabled progress bar creates tqdm's default lock, which starts a resource tracker process.
if not hasattr(tqdm, "_lock"):
    tqdm.set_lock(threading.RLock())
# SANSA's library logs its progress to a handler that holds the original stderr.
logging.getLogger("sansa").setLevel(logging.ERROR)


@contextmanager
def isolate_call(seed: int, uses_torch: bool) -> Iterator[None]:
    """Run the block with seeded global RNGs, on one thread and with its output discarded.

    Only one block runs at a time in a process. All the settings are restored on exit.
    """
    with lock_global_rngs(seed), ExitStack() as stack:
        raise_if_cancelled()
        if uses_torch:
            torch = sys.modules["torch"]
            generator = torch.default_generator
            stack.callback(generator.set_state, generator.get_state())
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            generator.manual_seed(seed)
            torch.set_num_threads(1)
        stack.enter_context(_get_openmp_controller().limit(limits=1))
        for stream_name in ("stdout", "stderr"):
            stack.enter_context(_discard_thread_output(stream_name))
        yield


@cache
def _get_openmp_controller() -> Any:
    return ThreadpoolController().select(user_api="openmp")


class _FilteredStream:
    """A text stream that discards what one thread writes, and forwards everything else."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.silenced_thread_id: int | None = threading.get_ident()

    def write(self, text: str) -> Any:
        if threading.get_ident() == self.silenced_thread_id:
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _discard_thread_output(stream_name: str) -> Iterator[None]:
    """Discard this thread's writes to a stream in `sys`. Other threads still report progress."""
    stream = getattr(sys, stream_name)
    filtered_stream = _FilteredStream(stream)
    setattr(sys, stream_name, filtered_stream)
    try:
        yield
    finally:
        # The progress display replaces the streams too, and may restore this one later.
        filtered_stream.silenced_thread_id = None
        if getattr(sys, stream_name) is filtered_stream:
            setattr(sys, stream_name, stream)
