from pathlib import Path

import pandas as pd
import pytest

import cfbench
from tests.splitting.event_log import (
    LOG_DATA_YAML,
    write_event_log,
)
from tests.support import get_only_directory


@pytest.fixture
def log():
    return write_event_log()


class TestExternalRecommendations:
    EXPERIMENT = (
        f"{LOG_DATA_YAML}split: {{kind: temporal, period: 10d, folds: 2}}\nmodels:\n- rp3beta\n"
    )
    EXTERNAL_ENTRY = "- {name: predictions, label: external, params: {path: 'external-{fold}.csv'}}"

    @pytest.fixture
    def lists(self, cli, log):
        cli.run(self.EXPERIMENT, "--out", "native")
        lists = pd.read_parquet(get_only_directory("native") / "lists.parquet").query(
            "model == 'rp3beta'"
        )
        for fold, fold_lists in lists.groupby("fold"):
            fold_lists[["user", "rank", "item"]][::-1].to_csv(f"external-{fold}.csv", index=False)
        Path("e.yaml").write_text(self.EXPERIMENT + self.EXTERNAL_ENTRY)
        return lists.query("fold == 1")[["user", "rank", "item"]].reset_index(drop=True)

    def test_metrics_match_those_of_the_native_model(self, cli, lists):
        cli("run", "e.yaml")
        scores = pd.read_csv(get_only_directory() / "ranking.csv").set_index("model")
        assert (
            scores.loc["external"].to_numpy().tolist() == scores.loc["rp3beta"].to_numpy().tolist()
        )
        assert "external" in cli("report", "results").out

    def test_data_split_exports_test_users_and_all_train_events(self, cli, lists):
        cli("data", "split", "e.yaml", "-o", "splits")
        assert set(pd.read_csv("splits/log-0-1/users.csv", dtype=str)["user"]) == set(lists["user"])
        assert len(pd.read_csv("splits/log-0-1/train.csv")) == 1080

    @pytest.mark.parametrize("violation", ["excluded", "repeated", "not in train", "no list"])
    def test_invalid_list_is_rejected_with_its_user_id(self, cli, log, lists, violation):
        user = lists["user"][0]
        seen_item = log[log["user"] == user]["item"].iloc[0]
        item = {"excluded": seen_item, "repeated": lists["item"][1], "not in train": "new"}.get(
            violation
        )
        lists.loc[0, "item"] = item
        (lists if item else lists[lists["user"] != user]).to_csv("external-1.csv", index=False)
        message = cli.run_refused("run", "e.yaml")
        assert violation in message
        assert f"'{user}'" in message


class TestRankColumn:
    @pytest.fixture
    def lists(self, ratings):
        self.expected = cfbench.run(data="ratings.csv", models="popular")
        return self.expected.lists[["user", "rank", "item"]]

    @staticmethod
    def run_lists(lists):
        lists.to_csv("lists.csv", index=False)
        entry = {"name": "predictions", "label": "external", "params": {"path": "lists.csv"}}
        return cfbench.run({"data": "ratings.csv", "models": entry})

    def compute_ndcg(self, lists):
        return self.run_lists(lists).ranking.set_index("model")["ndcg"]["external"]

    def test_omitting_misses_does_not_change_the_score(self, lists):
        test = self.expected.predictions.query("split == 'test' and rating >= 4")
        is_hit = lists.set_index(["user", "item"]).index.isin(
            test.set_index(["user", "item"]).index
        )
        sparse_lists = lists[is_hit | (lists["rank"] == 10)]
        assert self.compute_ndcg(sparse_lists) == self.expected.ranking["ndcg"][0] > 0
        stored = self.run_lists(sparse_lists).lists.query("model == 'external'")
        assert stored["rank"].tolist() == sparse_lists["rank"].tolist()

    def test_ranks_beyond_k_are_misses(self, lists):
        assert self.compute_ndcg(lists.assign(rank=lists["rank"] + 100)) == 0

    def test_ranks_may_start_at_zero(self, lists):
        zero_based = lists.assign(rank=lists["rank"] - 1)
        assert self.compute_ndcg(zero_based) == self.expected.ranking["ndcg"][0]

    @pytest.mark.parametrize("formula", ["1 / rank", "-rank", "rank - (index == 0)"])
    def test_invalid_ranks_are_rejected(self, lists, formula):
        with pytest.raises(cfbench.InputError, match="Ranks must be integers from 1"):
            self.run_lists(lists.assign(rank=lists.eval(formula)))


class TestPerEventLists:
    EXPERIMENT = (
        f"{LOG_DATA_YAML}split: {{kind: user-holdout, test: 0.3, history: 0.5}}\n"
        "ranking: {queries: per-event}\nmodels:\n- markov\n"
    )
    EXTERNAL_ENTRY = "- {name: predictions, label: external, params: {path: external.csv}}"

    @pytest.fixture
    def lists(self, cli, log):
        cli.run(self.EXPERIMENT, "--out", "native")
        lists = pd.read_parquet(get_only_directory("native") / "lists.parquet")
        Path("e.yaml").write_text(self.EXPERIMENT + self.EXTERNAL_ENTRY)
        return lists.query("model == 'markov'")[["user", "query", "rank", "item"]]

    def test_metrics_match_those_of_the_native_model(self, cli, lists):
        lists[::-1].to_csv("external.csv", index=False)
        cli("run", "e.yaml")
        scores = pd.read_csv(get_only_directory() / "ranking.csv").set_index("model")
        assert scores.loc["external"].tolist() == scores.loc["markov"].tolist()
        assert "external" in cli("report", "results").out

    def test_data_split_exports_the_queries_and_every_test_event(self, cli, log, lists):
        cli("data", "split", "e.yaml", "-o", "splits")
        users, train, history, test = (
            pd.read_csv(f"splits/log-0-0/{name}.csv", dtype={"user": str})
            for name in ("users", "train", "history", "test")
        )
        assert users.to_numpy().tolist() == lists.query("rank == 1").iloc[:, :2].to_numpy().tolist()
        assert len(train) + len(history) + len(test) == len(log)
        assert (test["query"] == test.groupby("user")["time"].rank(method="dense") - 1).all()

    def test_list_with_an_earlier_test_item_or_without_a_query_is_rejected(self, cli, lists):
        lists.drop(columns="query").to_csv("external.csv", index=False)
        assert "needs the column query" in cli.run_refused("run", "e.yaml")
        lists[10:].to_csv("external.csv", index=False)
        assert "1 of the" in cli.run_refused("run", "e.yaml")
        cli("data", "split", "e.yaml", "-o", "splits")
        test = pd.read_csv("splits/log-0-0/test.csv", dtype=str)
        last_row = lists.iloc[-1]
        earlier_item = test["item"][test["user"] == last_row["user"]].iloc[0]
        lists.assign(item=[*lists["item"][:-1], earlier_item]).to_csv("external.csv", index=False)
        error = cli.run_refused("run", "e.yaml")
        assert f"at query {last_row['query']} has the item '{earlier_item}' that is excl" in error
