import numpy as np
import pandas as pd
import pytest

from tests.data.samples import (
    TIMESTAMPED_FRAME,
    get_load_error,
)
from tests.support import IMPLICIT, load_test_dataset

PIVOT = TIMESTAMPED_FRAME.pivot(index="user", columns="item", values="rating")


@pytest.mark.parametrize("aggregation", ["mean", "sum", "count"])
@pytest.mark.parametrize("position", ["last column", "first column", "last row", "two columns"])
def test_margins_are_detected_by_value(aggregation, position):
    matrix = PIVOT.copy()
    if position == "last row":
        matrix.loc["Schnitt"] = PIVOT.agg(aggregation).round(1)
    else:
        matrix.iloc[::2, :3] = 2  # Make the rating counts differ between users.
        margin = matrix.agg(aggregation, axis=1).round(2)
        matrix.insert(0 if position == "first column" else 12, "Schnitt", margin)
        if position == "two columns":
            matrix["Rang"] = range(20)
    matrix.to_csv("file.csv")
    assert "'Schnitt' holds the count, sum or mean" in get_load_error("file.csv", layout="matrix")


@pytest.mark.parametrize("name", ["Avg", "Count", "Average rating"])
def test_margins_are_detected_by_name(name):
    assert f"ends with '{name}'" in get_load_error(PIVOT.assign(**{name: 6}), layout="matrix")


def test_random_matrices_have_no_margins():
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape, level_count = rng.integers(4, 14, 2), rng.integers(1, 6)
        cells = rng.integers(1, level_count + 1, shape).astype(float)
        cells[rng.random(shape) < rng.choice([0, 0.5])] = np.nan
        matrix = pd.DataFrame(cells).add_prefix("i").rename_axis("user")
        assert (
            len(load_test_dataset(matrix, layout="matrix", **IMPLICIT)) == np.isfinite(cells).sum()
        )
