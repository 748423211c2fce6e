"""Data fixtures that the serving tests share."""

import pytest

from tests.support import DAY, generate_orders


@pytest.fixture(scope="module")
def orders():
    """Order lines with dates and many repeated purchases."""
    frame = generate_orders()
    return frame.assign(time=frame["time"] // DAY * DAY)


@pytest.fixture
def plays(ratings):
    return ratings.rename(columns={"rating": "plays"})
