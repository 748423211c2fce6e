from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import cfbench
from cfbench.errors import InputError
from tests.support import load_test_dataset, to_rows


@pytest.mark.parametrize("feedback", ["explicit", "implicit"])
def test_latest_ratings_from_the_minimum_become_interactions_before_the_k_core(feedback):
    rows = ["a,x,5", "a,y,4", "a,y,4", "a,z,5", "a,z,3", "b,x,4", "b,y,2", "b,z,1"]
    Path("r.csv").write_text("\n".join(["user,item,rating", *rows]))
    dataset = load_test_dataset("r.csv", min_rating=4, min_user_ratings=2, feedback=feedback)
    assert to_rows(dataset) == [("a", "x", 1), ("a", "y", 1)]
    assert dataset.is_implicit
    assert dataset.dropped_counts["below min_rating"] == 3


def test_run_and_saved_model_equal_those_of_a_filtered_file(ratings):
    user, item, rating = ratings.columns[:3]
    interactions = ratings.loc[ratings[rating] >= 4, [user, item]]
    sources = [
        (ratings[[user, item, rating]], {"min_rating": 4}),
        (interactions, {"feedback": "implicit"}),
    ]
    runs = [cfbench.run({"data": data, "models": "ease"}, data=frame) for frame, data in sources]
    assert_frame_equal(runs[0].ranking, runs[1].ranking)
    model, reference = (cfbench.fit("ease", data=frame, reading=data) for frame, data in sources)
    model.save("model.npz")
    model, (liked, disliked) = cfbench.load("model.npz"), interactions[item].unique()[:2]
    assert model.top("new", history=[liked]) == reference.top("new", history=[liked])
    expected = reference.top("new", history=[liked], exclude=[disliked])
    history = ratings[:2][[user, item, rating]].assign(
        **{user: "new", item: [liked, disliked], rating: [4, 3]}
    )
    for form in (history, {liked: 4, disliked: 3}):
        assert model.top("new", history=form) == expected
    rerated = pd.concat([history.assign(rating=5), history])
    assert model.recommend(["new"], history=rerated)["item"].tolist() == [i for i, _ in expected]
    known_user = interactions[user].value_counts().index[5]
    retracted, *retained = interactions[item][interactions[user] == known_user]
    expected = reference.top("new", history=retained, exclude=[retracted])
    assert model.top(known_user, history={retracted: 1}) == expected


@pytest.mark.parametrize(
    ("data", "model", "expected_message"),
    [
        ({"min_rating": 6}, "ease", "the highest rating is 5"),
        ({"min_rating": 4}, "svd-sgd", "data with `min_rating` has none"),
        ({"min_rating": 4, "layout": "lists"}, "ease", "`min_rating` needs ratings"),
    ],
)
def test_minimum_that_cannot_apply_is_refused(ratings, data, model, expected_message):
    with pytest.raises(InputError, match=expected_message):
        cfbench.run({"data": {"path": "ratings.csv", **data}, "models": model})
