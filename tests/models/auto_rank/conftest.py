import numpy as np
import pandas as pd
import pytest

from tests.models.auto_rank.support import N_ITEMS, build_implicit_split
from tests.support import DAY


@pytest.fixture(scope="module")
def random_walks():
    """Return events in which each user advances 1 to 7 items a day, modulo N_ITEMS."""
    rng = np.random.default_rng(0)
    steps = rng.integers(1, 8, size=(400, 9)).cumsum(axis=1)
    items = (rng.integers(N_ITEMS, size=(400, 1)) + steps) % N_ITEMS
    days = rng.integers(50, size=(400, 1)) + np.arange(9)
    columns = {"user": np.arange(400).repeat(9), "item": items, "time": 1.5e9 + DAY * days}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


@pytest.fixture(scope="module")
def split(random_walks):
    return build_implicit_split(random_walks, {"kind": "leave-last-out", "cv": True})
