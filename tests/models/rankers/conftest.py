import pytest

from cfbench.testing import make_example_ratings
from tests.support import build_train_and_pairs


@pytest.fixture(scope="module", params=["tall", "wide"])
def train(request):
    ratings = make_example_ratings()
    transposed = ratings.rename(columns={"user": "item", "item": "user"})
    return build_train_and_pairs(ratings if request.param == "tall" else transposed)[0]
