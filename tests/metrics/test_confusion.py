import numpy as np
import pytest

from cfbench.metrics.confusion import RatingLevels


@pytest.mark.parametrize(
    ("values", "scale", "expected"),
    [
        ([1, 3, 5], None, ["1", "2", "3", "4", "5"]),
        ([2, 3], (1, 5), ["1", "2", "3", "4", "5"]),
        ([0.5, 2, 5], None, [f"{n / 2:g}" for n in range(1, 11)]),
        ([0, 25, 100], None, ["0", "25", "50", "75", "100"]),
        ([-0.1, 0, 0.2], None, ["-0.1", "0", "0.1", "0.2"]),
        ([4], None, ["4"]),
        (range(31), None, [f"{3 * n} to {3 * n + 3}" for n in range(10)]),
    ],
)
def test_confusion_levels_are_inferred_from_ratings_and_scale(values, scale, expected):
    assert RatingLevels.from_ratings(np.array(values, float), scale).labels == expected


def test_confusion_levels_round_half_up_and_clip():
    levels = RatingLevels.from_ratings(np.arange(1.0, 6)).assign_levels(
        np.array([-3, 1.49, 1.5, 2.5, 4.5, 9])
    )
    assert levels.tolist() == [0, 0, 1, 2, 4, 4]
    assert RatingLevels.from_ratings(np.array([0.1, 0.2, 0.3])).assign_levels(
        np.array([0.15, 0.25])
    ).tolist() == [1, 2]
