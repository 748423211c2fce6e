"""Exclusive use of the global random number generators, from which Surprise and Cornac draw."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from cfbench._runtime import timer

_global_rng_lock = threading.Lock()


@contextmanager
def lock_global_rngs(seed: int) -> Iterator[None]:
    """Lock and seed the global RNGs of numpy and Python, and restore their states on exit."""
    with ExitStack() as stack:
        with timer.pause_timer():
            stack.enter_context(_global_rng_lock)
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        np.random.seed(seed)
        random.seed(seed)
        yield
