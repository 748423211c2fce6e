"""End-to-end tests of reading, tuning and evaluating on event logs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import cfbench
from tests.splitting.event_log import (
    START_TIME,
    write_event_log,
)
from tests.support import DAY, IMPLICIT, generate_orders, get_only_directory


@pytest.fixture
def log():
    return write_event_log()


@pytest.fixture
def orders():
    frame = generate_orders()
    frame.to_csv("orders.csv", index=False)
    return frame


class SuccessorRanker(cfbench.Ranker[cfbench.Parameters]):
    """Scores items by their transition counts from the last item of the history."""

    def fit(self, ratings):
        items, users = ratings.histories.items, ratings.histories.users
        follows = users[1:] == users[:-1]
        pairs = (items[:-1][follows], items[1:][follows])
        self.counts = scipy.sparse.csr_array(
            (np.ones(follows.sum()), pairs), (ratings.n_items,) * 2
        )

    def scores(self, queries):
        histories = queries.histories
        last = histories.keeping(histories.steps_back == 0)
        return last.matrix(self.counts.shape[0]) @ self.counts


def test_cv_item_is_appended_to_histories_and_models_without_fold_in_are_marked(cli):
    class StaticScorer(cfbench.Model[cfbench.Parameters]):
        gives_ratings = False

        def fit(self, ratings):
            pass

        def predict(self, pairs):
            return pairs.items.clip(0) % 7.0

    cfbench.register("successor", SuccessorRanker)
    cfbench.register("fixed", StaticScorer)
    lines = (f"u{user} " + " ".join(str((user + n) % 30) for n in range(6)) for user in range(90))
    Path("s.txt").write_text("\n".join(lines))
    out = cli.run(
        "data: {path: s.txt, layout: sequences}\nsplit: {kind: leave-last-out, cv: true}\n"
        "models: [successor, fixed]"
    ).out
    assert (
        pd.read_csv(get_only_directory() / "ranking.csv").set_index("model")["mrr"]["successor"]
        == 1
    )
    assert ("fixed §" in out, "successor §" in out) == (True, False)
    assert "hit rate@10" in cli("report", "results", "--metrics", "hr@10,gini").out


class HalfLifeParameters(cfbench.Parameters):
    days: float = 30


class DecayedPopularity(cfbench.Model[HalfLifeParameters]):
    Params, gives_ratings, uses_times = HalfLifeParameters, False, True
    search_space = {"days": cfbench.Range(0.5, 1000.0, log=True)}

    def fit(self, ratings):
        ages = (ratings.times.max() - ratings.times) / DAY
        self.counts = np.bincount(ratings.items, 0.5 ** (ages / self.params.days))

    def predict(self, pairs):
        return cfbench.lookup(self.counts, pairs.items)


def test_temporal_tuning_selects_a_short_half_life_for_drifting_popularity():
    cfbench.register("recent", DecayedPopularity)
    rng, days = np.random.default_rng(0), np.linspace(0, 200, 6000)
    items = (days / 2 + rng.normal(0, 4, len(days))).round()
    log = pd.DataFrame({"user": rng.integers(2000, size=len(days)), "item": items})
    config = {"data": {"feedback": "implicit"}, "split": {"kind": "temporal", "period": "5d"}}
    tuned = cfbench.tune(
        "recent",
        trials=12,
        config=config | {"models": "recent"},
        data=log.assign(time=START_TIME + DAY * days),
    )
    assert tuned.best_params["days"] < 10
    assert tuned.test_scores["tuned"]["ndcg"] > tuned.test_scores["untuned"]["ndcg"]


def test_tuning_selects_a_short_half_life_on_movietweetings(find_real_data):
    cfbench.register("recent", DecayedPopularity)
    config = {"split": "temporal", "ranking": {"users": 1000}, "models": "recent"}
    tuned = cfbench.tune(
        "recent", trials=12, config=config, data=find_real_data("movietweetings-100k.dat")
    )
    assert tuned.best_params["days"] < 7


@pytest.mark.parametrize(
    ("name", "settings", "ndcg"),
    [
        ("online-retail.csv.gz", ("implicit", "14d", {"repeats": True}), 0.0731),
        ("online-retail.csv.gz", ("implicit", "14d", {}), 0.0367),
        ("movietweetings-100k.dat", ("explicit", "7d", {"relevant": 7.5}), 0.0491),
    ],
)
def test_popular_matches_reference_back_test_scores(find_real_data, name, settings, ndcg):
    feedback, period, ranking = settings
    split = {"kind": "temporal", "period": period, "folds": 4}
    config = {
        "data": {"feedback": feedback},
        "split": split,
        "ranking": ranking,
        "models": "popular",
    }
    assert cfbench.run(config, data=find_real_data(name)).ranking["ndcg"].mean() == pytest.approx(
        ndcg, abs=3e-4
    )


@pytest.mark.parametrize(("repeats", "n_relevant"), [("false", 1), ("true", 2)])
def test_repeats_setting_determines_relevant_items_in_a_purchase_log(
    cli, find_real_data, repeats, n_relevant
):
    data = json.dumps(
        {"path": str(find_real_data("../logs/repeat-purchases.csv")), "feedback": "implicit"}
    )
    split = "{kind: temporal, period: 2d, folds: 1}"
    cli.run(f"data: {data}\nsplit: {split}\nranking: {{repeats: {repeats}}}\nmodels: popular")
    [split_record] = json.loads((get_only_directory() / "run.json").read_text())["split"]["rows"]
    assert (split_record["train"], split_record["test"] + split_record["repeats_left_out"]) == (
        40,
        40,
    )
    assert set(pd.read_parquet(get_only_directory() / "hits.parquet")["n_relevant"]) == {n_relevant}


def test_init_and_info_detect_an_event_log_and_run_prints_fold_dates(cli, log):
    log.assign(event=["view", "buy"] * 600).to_csv("log.csv", index=False)
    info = cli("data", "info", "log.csv", "--feedback", "implicit").out
    assert "view (600)" in info
    assert "back-test of 4 × 2d" in info
    cli("init", "log.csv", "--events", "view=1,buy=4")
    assert "repeats: true" in Path("configs/log.yaml").read_text()
    out = cli("run", "configs/log.yaml", "--models", "rp3beta").out
    assert "2021-04-09 00:00 to 2021-04-11 00:00" in out


class TestTimestampOutlier:
    @pytest.fixture
    def orders_with_outlier(self, orders):
        return pd.concat([orders, orders[:1].assign(time=orders["time"].max() + 30 * DAY)])

    def test_outlier_does_not_shift_the_reference_time(self, orders, orders_with_outlier):
        expected, actual = (
            dict(cfbench.fit("trending", data=log, reading=IMPLICIT).top(None, 5))
            for log in (orders, orders_with_outlier)
        )
        assert actual == pytest.approx(expected, rel=0.1)

    def test_outlier_does_not_shift_back_test_periods(self, orders, orders_with_outlier):
        config = {
            "data": IMPLICIT,
            "split": {"kind": "temporal", "period": "28d", "folds": 2},
            "models": "popular",
        }
        expected, actual = (
            [(fold.train, fold.dates["test"]) for fold in result.runs[0].splits]
            for result in (cfbench.run(config, data=log) for log in (orders, orders_with_outlier))
        )
        assert actual == expected


@pytest.mark.parametrize("quantity", ["1-", "(1)"])
def test_negative_quantity_in_accounting_notation_is_rejected(cli, orders, quantity):
    orders.assign(qty=["2", quantity, *["1"] * (len(orders) - 2)]).to_csv("log.csv", index=False)
    assert "line 3" in cli.run_refused("init", "log.csv", "--feedback", "implicit")


def test_timestamps_rounded_to_scientific_notation_are_ignored(cli, orders):
    orders.assign(time=orders["time"].map("{:.2E}".format)).to_csv("log.csv", index=False)
    assert "times are not used" in cli("init", "log.csv", "--feedback", "implicit").err
