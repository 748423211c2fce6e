import numpy as np
import pandas as pd
import pytest

from cfbench.errors import ModelError
from tests.models.support import assert_close, generate_frame
from tests.needs_surprise import needs_surprise
from tests.support import build_fitted_model, build_train_and_pairs


@needs_surprise
def test_adapter_matches_direct_use_of_surprise():
    import surprise

    frame = generate_frame(half_stars=False)
    train, _ = build_train_and_pairs(frame)
    rows = pd.DataFrame({"user": train.users, "item": train.items, "rating": train.values})
    trainset = surprise.Dataset.load_from_df(rows, surprise.Reader()).build_full_trainset()
    algorithm = surprise.SVD(n_factors=5, random_state=7).fit(trainset)
    expected = [
        algorithm.predict(u, i, clip=False).est for u, i in rows[["user", "item"]].to_numpy()
    ]
    adapter = build_fitted_model("svd-sgd", train, "surprise", seed=7, n_factors=5)
    assert_close(adapter.predict(train), expected, 1e-12)


@pytest.mark.parametrize("name", ["slope-one", "co-clustering"])
@needs_surprise
def test_integer_only_models_reject_fractional_ratings(name):
    train, _ = build_train_and_pairs(generate_frame(half_stars=True))
    with pytest.raises(ModelError, match=r"truncates ratings to integers.*--engine native"):
        build_fitted_model(name, train, "surprise")


@pytest.mark.parametrize("name", ["knn-basic", "slope-one"])
@needs_surprise
def test_fit_that_exceeds_available_memory_is_rejected(name, monkeypatch):
    train, _ = build_train_and_pairs(generate_frame(half_stars=False))
    monkeypatch.setattr(
        "cfbench.models.adapters.surprise_engine.get_available_memory", lambda: 1_100_000
    )
    build_fitted_model("baseline-als", train, "surprise")
    with pytest.raises(ModelError, match=r"would need.*--engine native"):
        build_fitted_model(name, train, "surprise")


@needs_surprise
def test_zero_division_in_surprise_raises_model_error():
    frame = generate_frame(half_stars=False)
    train, pairs = build_train_and_pairs(frame.assign(rating=frame["rating"] - 1))
    options = {"sim_options": {"name": "cosine"}}
    with pytest.raises(ModelError, match="divided by zero"):
        build_fitted_model("knn-basic", train, "surprise", **options)
    assert np.isfinite(build_fitted_model("knn-basic", train, **options).predict(pairs)).all()
