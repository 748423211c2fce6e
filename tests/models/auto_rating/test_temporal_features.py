import numpy as np
import pytest

from cfbench.data.interactions import Pairs
from cfbench.models.auto_rating.temporal_features import TemporalFeatureExtractor
from cfbench.testing import make_example_ratings
from tests.support import build_train_and_pairs


def test_temporal_features_use_only_the_same_users_ratings():
    train, _ = build_train_and_pairs(make_example_ratings())
    user = train.user_counts.argmax()
    times, values = train.times[train.users == user], train.values[train.users == user]
    pairs = Pairs([user, -(2**31)], [0, 0], [times[0] + 500] * 2)
    corrections, context = TemporalFeatureExtractor(train, train.values).compute_features(
        pairs, np.zeros(2)
    )
    is_in_window = np.abs(times - pairs.times[0]) <= 1000
    assert corrections[3].tolist() == pytest.approx(
        [values[is_in_window].sum() / (is_in_window.sum() + 3), 0]
    )
    assert context[10][0] == values[times == times[0]][-1]
    assert np.isnan(context[10][1])
