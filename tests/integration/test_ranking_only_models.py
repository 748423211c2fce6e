import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import cfbench
from cfbench.testing import ModelChecks
from tests.support import get_only_directory


class CooccurrenceParameters(cfbench.Parameters):
    power: float = 1


class Cooccurrence(cfbench.Model):
    """A ranking-only model with sparse state, whose scores are far outside the rating scale."""

    Params = CooccurrenceParameters
    gives_ratings = False
    state_names = ("rated", "counts")

    def fit(self, ratings):
        self.rated = csr_array((np.ones(len(ratings)), (ratings.users, ratings.items)))
        self.counts = (1000 * self.rated.T @ self.rated).power(self.params.power).tocsc()
        self.unsaved = {"a": "dict"}

    def predict(self, pairs):
        rows = self.rated[pairs.users.clip(0)] * self.counts.T[pairs.items.clip(0)]
        return rows.sum(axis=1) * pairs.known


class TestRankingOnlyPlugin(ModelChecks):
    model = "cooccurrence"

    @pytest.fixture(autouse=True)
    def _register_plugin(self):
        cfbench.register("cooccurrence", Cooccurrence)


def test_ranking_only_plugin_reports_no_rating_metrics(cli, ratings):
    cfbench.register("cooccurrence", Cooccurrence)
    out = cli.run("models: [baseline-regression, cooccurrence, ensemble-ridge]").out
    rating_table, ranking_table = out.split("top 10 of all unrated items")
    assert "cooccurrence" in ranking_table
    assert not {"cooccurrence", "popular"} & set(rating_table.split())
    directory = get_only_directory()
    assert set(pd.read_csv(directory / "metrics.csv")["model"]) == {
        "baseline-regression",
        "ensemble-ridge",
    }
    assert "cooccurrence" not in pd.read_parquet(directory / "predictions.parquet")
    assert not list(directory.glob("confusion/cooccurrence*"))
    tuned = cli("tune", "cooccurrence", "--data", "ratings.csv", "--param", "power=0.5,1").out
    assert "NDCG" in tuned
    assert "RMSE" not in tuned
    assert "cooccurrence" in cli("report", "results").out
    arguments = ["cooccurrence", "--data", "ratings.csv", "--param", "power=1", "--metric", "rmse"]
    assert "only ranks" in cli.run_refused("tune", *arguments)


def test_ranker_can_be_an_explicit_ensemble_member(ratings):
    ensemble = {"name": "ensemble-ridge", "params": {"members": ["popular", "baseline-als"]}}
    result = cfbench.run({"models": ["popular", "baseline-als", ensemble]}, data=ratings)
    assert set(result.leaderboard.dropna(subset="test_rmse")["model"]) == {
        "baseline-als",
        "ensemble-ridge",
    }
    assert result.leaderboard["test_r2"].min() > 0.1
