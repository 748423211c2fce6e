"""The interface between cfbench and a plug-in: its inputs, its tags and checks of its output."""

import numpy as np
import pytest

import cfbench


class IndexOutOfRange(cfbench.Model):
    def fit(self, ratings):
        self.table = {"mean": ratings.mean}
        self.by_user = np.ones(ratings.n_users)

    def predict(self, pairs):
        return self.by_user[pairs.users]


class MutatesInput(IndexOutOfRange):
    def fit(self, ratings):
        ratings.values[:] = 0


class WrongShape(IndexOutOfRange):
    def predict(self, pairs):
        return np.ones(3)


class NanScore(cfbench.Model):
    """`predict` is finite, but `score_users` returns NaN for item 0."""

    def fit(self, ratings):
        pass

    def predict(self, pairs):
        return 3 + pairs.items / 100

    def score_users(self, users, n_items):
        return np.tile([np.nan, *(3 + np.arange(1, n_items) / 100)], (len(users), 1))


def test_plugin_errors_are_reported_without_failing_other_models(ratings):
    for model_class in (IndexOutOfRange, MutatesInput, WrongShape):
        cfbench.register(model_class.__name__, model_class)
    result = cfbench.run(
        data=ratings, models=["IndexOutOfRange", "MutatesInput", "WrongShape", "mode"]
    )
    assert result.leaderboard["model"].tolist() == ["mode"]
    assert "IndexError" in result.failures["IndexOutOfRange"]
    assert "read-only" in result.failures["MutatesInput"]
    assert "shape (3,)" in result.failures["WrongShape"]
    with pytest.raises(cfbench.InputError, match="`table` is a dict"):
        cfbench.fit("IndexOutOfRange", data=ratings, save_to="model")


def test_nan_score_raises_model_error(ratings):
    cfbench.register("NanScore", NanScore)
    with pytest.raises(cfbench.ModelError, match="predicts nan"):
        cfbench.fit("NanScore", data=ratings).recommend("new", n=3)


def test_explicit_tags_override_inherited_attributes():
    class Parent(cfbench.Ranker):
        uses_times = True
        is_personal = False

    class Child(Parent):
        tags = cfbench.Tags(uses_times=False)

    class Grandchild(Child):
        tags = cfbench.Tags(least_score=1.0)

    assert Parent.tags.uses_times
    for tags in (Child.tags, Grandchild.tags):
        assert (tags.uses_times, tags.is_personal, tags.gives_ratings) == (False, False, False)


class IdRecorder(cfbench.Model):
    """Records the ids that `fit` and the optional hooks receive, in class attributes."""

    def fit(self, ratings):
        users, items = np.array(ratings.user_ids), np.array(ratings.item_ids)
        assert (len(users), len(items)) == (ratings.n_users, ratings.n_items)
        rows = zip(users[ratings.users], items[ratings.items], ratings.values, strict=True)
        IdRecorder.training_rows = set(rows)

    def predict(self, pairs):
        return np.full(len(pairs), 3.0)

    def similarities(self, items, train):
        IdRecorder.queried_item_ids = [train.item_ids[item] for item in items]
        return np.ones((len(items), train.n_items))

    def with_history(self, history, train):
        IdRecorder.history_item_ids = [train.item_ids[item] for item in history.items]
        return self


def test_fit_receives_the_id_of_each_user_and_item_index(ratings):
    cfbench.register("recorder", IdRecorder)
    all_rows = set(ratings[["user", "item", "rating"]].itertuples(index=False))
    cfbench.fit("recorder", data=ratings)
    assert IdRecorder.training_rows == all_rows
    cfbench.run(data=ratings, models="recorder")  # A split has its own indices.
    assert set() < IdRecorder.training_rows < all_rows


def test_hooks_of_a_loaded_model_receive_item_ids(ratings):
    cfbench.register("recorder", IdRecorder)
    cfbench.fit("recorder", data=ratings, save_to="model")
    model = cfbench.load("model")
    model.similar("12")
    assert IdRecorder.queried_item_ids == ["12"]
    model.top(None, history={"31": 5})
    assert IdRecorder.history_item_ids == ["31"]
