import pytest

from cfbench.testing import make_example_ratings
from tests.support import build_train_and_pairs


@pytest.fixture(scope="module")
def example_data():
    """Return the training ratings of the example data, and a sample of pairs to predict."""
    return build_train_and_pairs(make_example_ratings())
