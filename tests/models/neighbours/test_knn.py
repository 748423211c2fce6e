import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.data.interactions import Pairs
from tests.support import build_fitted_model


@pytest.mark.parametrize("user_based", [True, False])
@pytest.mark.parametrize(("k", "min_k"), [(40, 1), (3, 2), (2, 3)])
@pytest.mark.parametrize("similarity", ["msd", "cosine", "pearson", "pearson_baseline"])
@pytest.mark.parametrize("name", ["knn-basic", "knn-means", "knn-baseline"])
def test_score_users_matches_predict(example_data, name, similarity, k, min_k, user_based):
    train, pairs = example_data
    options = {"name": similarity, "user_based": user_based}
    model, users = (
        build_fitted_model(name, train, k=k, min_k=min_k, sim_options=options),
        pairs.users[:150],
    )
    expected = model.predict(Pairs.from_product(users, train.n_items))
    np.testing.assert_allclose(model.score_users(users, train.n_items).ravel(), expected, atol=1e-9)


def test_half_integer_predictions_have_no_rounding_error():
    frame = pd.DataFrame(
        {"user": list("aabbc"), "item": list("xyxyx"), "rating": [1, 2, 1, 3, 1.0]}
    )
    for extra_rating in np.linspace(1, 5, 30):  # Each value gives a different global mean.
        extra_row = pd.DataFrame({"user": ["d"], "item": ["z"], "rating": [extra_rating]})
        model = cfbench.fit("knn-basic", data=pd.concat([frame, extra_row]))
        assert model.predict(pd.DataFrame({"user": ["c"], "item": ["y"]}))["prediction"][0] == 2.5


def test_diverged_baseline_raises_model_error(example_data):
    options = {"method": "sgd", "learning_rate": 50}
    with pytest.raises(cfbench.ModelError, match="diverged"):
        build_fitted_model(
            "knn-basic",
            example_data[0],
            bsl_options=options,
            sim_options={"name": "pearson_baseline"},
        )
