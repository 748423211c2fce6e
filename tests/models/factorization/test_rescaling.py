import numpy as np
import pytest

from tests.models.support import assert_close, generate_frame
from tests.support import build_fitted_model, build_train_and_pairs


@pytest.mark.parametrize("name", ["svd-sgd", "svdpp", "nmf", "nmf-biased"])
def test_percent_ratings_are_rescaled_unless_rescale_is_false(name):
    frame = generate_frame(half_stars=False)
    star_train, pairs = build_train_and_pairs(frame)
    percent_train, _ = build_train_and_pairs(frame.assign(rating=25 * frame["rating"] - 25))
    expected = 25 * build_fitted_model(name, star_train, n_epochs=3).predict(pairs) - 25
    assert_close(build_fitted_model(name, percent_train, n_epochs=3).predict(pairs), expected, 1e-3)
    assert not np.allclose(
        build_fitted_model(name, percent_train, n_epochs=3, rescale=False).predict(pairs),
        expected,
        atol=1,
    )
