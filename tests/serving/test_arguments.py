"""Arguments of `top` and `recommend`: ids, list lengths and the types of `history`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.testing import make_example_ratings

USER = "0"


@pytest.fixture(scope="module")
def model():
    ratings = make_example_ratings()
    return cfbench.fit("rp3beta", data=ratings.assign(item="b" + ratings["item"]))


def test_top_accepts_the_same_history_types_as_recommend(model):
    expected = model.top(None, history=["b3"])
    assert not expected.fallback
    Path("new.csv").write_text("user,item,rating\nada,b3,5\n")
    for history in ("new.csv", Path("new.csv"), [{"item": "b3", "rating": 5}], [("b3",)]):
        assert model.top(None, history=history) == expected
    with pytest.raises(cfbench.InputError, match="history: expected"):
        model.top(None, history=[{"b3"}])


@pytest.mark.parametrize("n", ["5", 2.5, 0, None, True])
def test_n_must_be_a_positive_integer(model, n):
    expected = "n must be >= 1, got 0" if n == 0 else f"n must be an integer, got {n!r}"
    for call in (model.top, model.recommend):
        with pytest.raises(cfbench.InputError, match=re.escape(expected)):
            call(USER, n)


def test_lone_surrogate_is_an_unknown_id(model):
    assert model.top("\ud800", history=["\ud800"], exclude=["\ud800"]).fallback
    assert model.recommend("\ud800")["fallback"].all()


def test_history_accepts_a_scalar_id_a_series_or_an_array(ratings):
    model = cfbench.fit("ease", data=ratings)
    assert (
        model.top(None, history="12")
        == model.top(None, history=12)
        == model.top("x", history=["12"])
    )
    assert model.top(None, history="12") != model.top(None, history=["1", "2"])
    expected = model.top(None, history=["12", "7"])
    for series in [
        pd.Series(["12", "7"], index=[5, 9]),
        pd.Series([12, 7]),
        pd.Series([12, 7], index=[5, 9], name="item"),
        pd.Series({"12": 5, "7": 5}),
        pd.DataFrame({"item": [12, 7], "rating": 5}),
        np.array([12, 7]),
    ]:
        assert model.top(None, history=series) == expected
    with pytest.raises(cfbench.InputError, match="could hold items, or ratings"):
        model.top(None, history=pd.Series({12: 5, 7: 5}))
