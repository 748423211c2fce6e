from copy import replace

import numpy as np

from cfbench.models.auto_rank.confidence import ConfidenceScaler


def test_transformed_ratings_match_rebuilt_csr_and_share_its_indices(split):
    train = replace(split.train, values=np.random.default_rng(0).random(len(split.train)))
    transformed = ConfidenceScaler.from_ratings(train).transform_ratings(train)
    for side in ("by_user", "by_item"):
        actual, expected = getattr(transformed, side), getattr(replace(transformed), side)
        np.testing.assert_equal(actual.arrays, expected.arrays)
        assert np.shares_memory(actual.others, getattr(train, side).others)
