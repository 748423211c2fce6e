"""Per-event queries, against a reference that builds each query in a Python loop."""

import tracemalloc
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.data.histories import Histories, Queries
from cfbench.models.scoring.factory import create_scorer
from tests.support import IMPLICIT, build_fitted_model, build_planned_split

PER_EVENT = {"queries": "per-event"}
SPLITS = {
    "fractions": {"kind": "temporal"},
    "back-test": {"kind": "temporal", "period": "6h"},
    "leave-last-out": {"kind": "leave-last-out", "cv": True},
    "file-order": {"kind": "leave-last-out", "ties": "file-order"},
    "user-holdout": {"kind": "user-holdout", "cv": 0.1, "test": 0.3, "history": 0.5},
    "no-history": {"kind": "user-holdout", "test": 0.3, "history": 0},
}


def generate_baskets(seed, event_count=600, user_count=25, item_count=70):
    """Return events in random order, with repeats, baskets and a few items that occur once."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": [f"u{user}" for user in rng.integers(user_count, size=event_count)],
            "item": [f"i{item:.0f}" for item in item_count * rng.random(event_count) ** 3],
            "rating": rng.integers(1, 6, size=event_count),
            "time": 1_600_000_000
            + 3600 * rng.integers(event_count // user_count, size=event_count),
        }
    )


def list_expected_queries(log, split, repeats, min_rating=1):
    """Return (user, query number, time, history, relevant items) for each query."""
    log = log.assign(is_test=log.index.isin(split.event_rows.test))
    trained_items, queries = set(log["item"][split.event_rows.train]), []
    for user, events in log.groupby("user"):
        events = events.sort_values(["is_test", "time"], kind="stable")
        history = events["item"][~events["is_test"]].tolist()
        baskets = groupby(events[events["is_test"]].itertuples(), key=lambda event: event.time)
        for number, (time, basket) in enumerate(baskets):
            basket = list(basket)
            ratings = {event.item: event.rating for event in basket}
            relevant = {item for item, rating in ratings.items() if rating >= min_rating}
            if relevant := relevant if repeats else relevant - set(history):
                known_items = [item for item in history if item in trained_items]
                queries.append((user, number, time, known_items, relevant))
            history += [event.item for event in basket]
    return queries


@pytest.mark.parametrize("is_implicit", [True, False])
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("split_name", SPLITS)
def test_queries_equal_the_reference(split_name, repeats, is_implicit):
    log = generate_baskets(len(split_name))
    frame = log.drop(columns="rating") if is_implicit else log
    ranking = PER_EVENT | {"repeats": repeats} | ({} if is_implicit else {"relevant": 3})
    split = build_planned_split(frame, SPLITS[split_name], ranking, IMPLICIT if is_implicit else {})
    test_set, item_ids = split.get_ranking_test_set(), split.item_map.id_list
    queries, actual = test_set.queries, []
    for row in range(len(test_set)):
        relevant = test_set.relevant_items.select_rows(np.array([row])).others
        actual.append(
            (
                split.dataset.user_ids[test_set.dataset_user_indices[row]].as_py(),
                test_set.query_numbers[row],
                queries.moments[row],
                [item_ids[item] for item in queries.histories.select_users([row]).items],
                sorted(item_ids[item] if item >= 0 else "cold" for item in relevant),
            )
        )
    expected = [
        (*query, sorted(item if item in item_ids else "cold" for item in relevant))
        for *query, relevant in list_expected_queries(log, split, repeats, 1 if is_implicit else 3)
    ]
    assert len(expected) > 5
    assert sorted(actual) == expected


@pytest.mark.parametrize("repeats", [False, True])
def test_lists_and_scores_equal_those_of_one_query_at_a_time(repeats, monkeypatch):
    """The histories are long, so that batching, truncation and incremental scoring all apply."""
    monkeypatch.setattr("cfbench.data.prefix_queries._EVENTS_PER_BATCH", 3000)
    log = generate_baskets(0, event_count=3000, user_count=15, item_count=400).drop(
        columns="rating"
    )
    models = {
        "ease": {}, "item-knn": {}, "rp3beta": {"half_life": 1}, "ials": {"reg": 1}, "markov": {},
        "graph-filter": {"popularity_power": 0}, "repeat": {"decay": 0.3}, "popular": {},
    }  # fmt: skip
    if not repeats:
        del models["repeat"]
    settings, ranking = {"kind": "user-holdout", "test": 0.1}, PER_EVENT | {"repeats": repeats}
    entries = [{"name": name, "params": params} for name, params in models.items()]
    config = {"data": IMPLICIT, "split": settings, "ranking": ranking, "models": entries}
    result = cfbench.run(config, data=log)
    split = build_planned_split(log, settings, ranking, IMPLICIT)
    expected_queries = list_expected_queries(log.assign(rating=1), split, repeats)
    item_ids, item_indices = split.item_map.id_list, split.item_map.index_by_id
    lists = result.lists.groupby(["model", "user", "query"])["item"].agg(list)
    for name, params in models.items():
        scorer = create_scorer(build_fitted_model(name, split.train, **params), split.train)
        recalls = []
        for user, number, time, history, relevant in expected_queries:
            events = log[(log["user"] == user) & (log["time"] < time) & log["item"].isin(item_ids)]
            items = np.array([item_indices[item] for item in history], np.int32)
            times = np.sort(events["time"].to_numpy(float))
            histories = Histories(
                np.array([0, len(items)]), items, np.ones(len(items)), times, True
            )
            query = Queries(np.int32([-1]), histories, np.array([True]), np.array([time]), repeats)
            ranked_items, ranked_scores, _ = scorer.recommend(query, len(item_ids))
            score_by_item = dict(zip(ranked_items[0], ranked_scores[0], strict=True))
            actual = lists[name, user, number]
            # Scores are compared, since a rounding error can swap two tied items.
            actual_scores = [score_by_item[item_indices[item]] for item in actual]
            assert actual_scores == pytest.approx(ranked_scores[0, :10], rel=1e-4, abs=0), name
            recalls.append(len(relevant & set(actual)) / len(relevant))
        [scores] = result.ranking.query("model == @name").itertuples()
        assert (scores.users, scores.queries) == (2, len(expected_queries))
        assert scores.recall == pytest.approx(np.mean(recalls))


def test_sequences_give_a_query_for_each_prefix():
    Path("train.txt").write_text("a x y z\nb y z x\n")
    Path("test.txt").write_text("c x new y x\nd z\nb y\n")
    split = {"kind": "predefined", "test": "test.txt"}
    config = {"data": {"path": "train.txt", "layout": "sequences"}, "split": split}
    for repeats, expected in [(False, ["c1", "c2"]), (True, ["b0", "c1", "c2", "c3"])]:
        ranking = PER_EVENT | {"repeats": repeats}
        lists = cfbench.run(config | {"ranking": ranking, "models": "popular"}).lists
        assert sorted(set(lists["user"] + lists["query"].astype(str))) == expected


def test_user_sample_keeps_all_queries_of_each_user():
    log = generate_baskets(1).drop(columns="rating")
    full, sample = (
        build_planned_split(log, {"kind": "temporal"}, PER_EVENT | extra, IMPLICIT)
        .get_ranking_test_set()
        .dataset_user_indices
        for extra in ({}, {"users": 4})
    )
    assert len(set(sample)) == 4
    assert sample.tolist() == [user for user in full if user in sample]


def test_memory_is_linear_in_the_length_of_a_session():
    rng = np.random.default_rng(0)
    lines = [f"s{index} {' '.join(map(str, rng.integers(50, size=9)))}" for index in range(50)]
    Path("train.txt").write_text("\n".join(lines))
    Path("test.txt").write_text(f"long {' '.join(map(str, rng.integers(50, size=10_000)))}")
    settings, ranking = {"kind": "predefined", "test": "test.txt"}, PER_EVENT | {"repeats": True}
    split = build_planned_split("train.txt", settings, ranking, {"layout": "sequences"})
    scorer = create_scorer(build_fitted_model("markov", split.train), split.train)
    scorer.recommend(split.train.build_queries(np.int32([0, 1])), 10)  # Loads the kernels.
    tracemalloc.start()
    lists = scorer.recommend_for_test_set(split.get_ranking_test_set(), 10)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(lists.item_indices) == 9999
    assert peak_bytes < 40e6  # A copy of each history would take 600 MB.
    assert len(split.get_ranking_test_set().sample_queries(5000, seed=0)) == 200


@pytest.mark.parametrize(
    ("experiment", "expected_message"),
    [
        ("split: random", "a random split puts a user's later events in train"),
        ("", "a random split puts a user's later events in train"),
        ("split: user-holdout\ndata: {path: log.csv, columns: {time: null}}", "needs the order"),
        ("split: temporal\nmodels: [{name: ease, label: query}]", "'query' is reserved"),
    ],
)
def test_per_event_queries_without_an_order_are_refused(cli, experiment, expected_message):
    generate_baskets(0).to_csv("log.csv", index=False)
    defaults = ("data: log.csv", "models: [ease]", "ranking: {queries: per-event}")
    lines = [line for line in defaults if line.split()[0] not in experiment]
    Path("e.yaml").write_text("\n".join([*lines, experiment]))
    assert expected_message in cli.run_refused("run", "e.yaml")
