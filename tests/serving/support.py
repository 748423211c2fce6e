"""Stub models and helpers for tests of saved models."""

import numpy as np
import pandas as pd

import cfbench
from tests.support import IMPLICIT


class EventCounter(cfbench.Ranker[cfbench.Parameters]):
    """Scores each item by the sum of its weights in the history, and ignores timestamps."""

    def fit(self, ratings):
        self.item_count = ratings.n_items

    def scores(self, queries):
        return queries.histories.matrix(self.item_count)


class Spy(cfbench.Ranker[cfbench.Parameters]):
    """Records its validation split and the last queries that it scored."""

    uses_times = True

    def fit(self, ratings):
        self.n_items, Spy.validation_kind = ratings.n_items, self.validation.split_kind

    def scores(self, queries):
        Spy.last_queries = queries
        return np.ones((len(queries), self.n_items))


def fit_counter(data, **options):
    cfbench.register("counter", EventCounter)
    cfbench.fit("counter", data=data, save_to="model", **{"reading": IMPLICIT, **options})
    return cfbench.load("model")


def get_item_ids(top_items):
    return [item for item, _ in top_items]


def read_output(path):
    return pd.read_csv(path, dtype={"user": str, "item": str}, keep_default_na=False)
