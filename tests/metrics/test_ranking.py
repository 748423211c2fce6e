import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score, precision_score, recall_score

import cfbench
from cfbench.config.split import RatioSplit
from cfbench.splitting.splitters import split_randomly
from tests.needs_surprise import needs_surprise
from tests.splitting.event_log import write_event_log

K = 5


@pytest.fixture
def log():
    return write_event_log()


def compute_reference_metrics(lists, train, test, k):
    popularity = Counter(item for _, item in train)
    n_users, items = len({user for user, _ in train}), list(popularity)
    head_items = set(sorted(items, key=lambda item: -popularity[item])[: math.ceil(len(items) / 5)])
    rows = []
    for user, recommended in lists.items():
        relevant = {item for test_user, item in test if test_user == user}
        ranks = [rank for rank, item in enumerate(recommended[:k], 1) if item in relevant]
        max_hits = min(k, len(relevant))
        ideal_dcg = sum(1 / math.log2(rank + 2) for rank in range(max_hits))
        rows.append(
            {
                "precision": len(ranks) / k,
                "recall": len(ranks) / len(relevant),
                "capped_recall": len(ranks) / max_hits,
                "ndcg": sum(1 / math.log2(rank + 1) for rank in ranks) / ideal_dcg,
                "map": sum(n / rank for n, rank in enumerate(ranks, 1)) / max_hits,
                "mrr": 1 / ranks[0] if ranks else 0,
                "hit_rate": bool(ranks),
            }
        )
    recommended_items = [item for recommended in lists.values() for item in recommended[:k]]
    counts = [recommended_items.count(item) for item in items]
    return pd.DataFrame(rows).mean().to_dict() | {
        "coverage": len(set(recommended_items)) / len(items),
        "novelty": np.mean([-math.log2(popularity[item] / n_users) for item in recommended_items]),
        "tail_share": np.mean([item not in head_items for item in recommended_items]),
        "gini": sum(abs(a - b) for a in counts for b in counts)
        / (2 * len(items) * len(recommended_items)),
    }


@pytest.mark.parametrize("repeats", [False, True])
def test_ranking_metrics_match_the_reference_implementation(log, repeats):
    log["event"] = np.where(np.arange(len(log)) % 3, "view", "buy")
    config = {
        "data": {"feedback": "implicit", "events": {"view": 1, "buy": 5}},
        "split": {"kind": "temporal", "period": "20d"},
        "ranking": {"k": [3, 10], "repeats": repeats, "events": "buy"},
        "models": "rp3beta",
    }
    result = cfbench.run(config, data=log)
    assert list(result.lists)[1:] == ["model", "seed", "fold", "user", "rank", "item"]
    train = log[:960].drop_duplicates(["user", "item"], keep="last")
    train, test_events = (
        list(zip(part["user"], part["item"], strict=True))
        for part in (train, log[960:].query("event == 'buy'"))
    )
    test = set(test_events) if repeats else set(test_events) - set(train)
    for scores in result.ranking.to_dict("records"):
        model_lists = result.lists[result.lists["model"] == scores["model"]]
        lists = model_lists.groupby("user")["item"].agg(list).to_dict()
        assert set(lists) == {user for user, _ in test}
        assert any((user, i) in train for user in lists for i in lists[user]) == repeats
        expected = compute_reference_metrics(lists, train, test, scores["k"])
        assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["svd-sgd", "popular", "knn-baseline"])
def test_ranking_metrics_match_scikit_learn(ratings, name):
    entry = {"name": name, "clip": False}
    config = {"models": [entry], "ranking": {"k": K, "relevant": 4}}
    actual = cfbench.run(config, data=ratings).ranking.set_index("model").loc[name]

    rows = split_randomly(np.arange(len(ratings)), RatioSplit(), seed=0)
    train, cv, test = (ratings.iloc[part] for part in rows[:3])
    model, catalogue = cfbench.fit(name, config=config, data=train), train["item"].unique()
    seen, scores, recommended_items = pd.concat([train, cv]), [], set()
    for user, relevant_items in test.query("rating >= 4").groupby("user")["item"]:
        seen_items = set(seen["item"][seen["user"] == user])
        candidates = [item for item in catalogue if item not in seen_items]
        predicted = model.predict(pd.DataFrame({"user": user, "item": candidates}))["prediction"]
        ranked = [candidates[index] for index in np.argsort(-predicted, kind="stable")]
        ranked += sorted(set(relevant_items) - set(catalogue))  # Relevant, but absent from train.
        is_relevant, is_top_k = np.isin(ranked, relevant_items), np.arange(len(ranked)) < K
        ndcg = ndcg_score([is_relevant], [-np.arange(len(ranked))], k=K)
        ranks = np.flatnonzero(is_relevant[:K]) + 1
        average_precision = sum(n / rank for n, rank in enumerate(ranks, 1)) / min(
            K, len(relevant_items)
        )
        rank_metrics = [average_precision, max(1 / ranks, default=0), len(ranks) > 0]
        scores.append(
            [
                precision_score(is_relevant, is_top_k),
                recall_score(is_relevant, is_top_k),
                ndcg,
                *rank_metrics,
            ]
        )
        recommended_items |= set(ranked[:K])
    assert actual["users"] == len(scores)
    names = ["precision", "recall", "ndcg", "map", "mrr", "hit_rate"]
    assert actual[names].tolist() == pytest.approx(np.mean(scores, axis=0))
    assert actual["coverage"] == len(recommended_items) / len(catalogue)


@needs_surprise
def test_rating_models_and_ensembles_are_ranked_with_the_popular_baseline(cli, ratings):
    experiment = "ranking: {users: 30}\nmodels: [baseline-als, svd-sgd, ensemble-weighted]"
    assert "top 10 of all unrated items" in cli.run(experiment).out
    native, surprise = (
        cfbench.run("experiment.yaml", engine=engine).ranking.set_index("model")
        for engine in ("native", "surprise")
    )
    assert set(native.index) == {"baseline-als", "svd-sgd", "ensemble-weighted", "popular"}
    assert (native["users"] == 30).all()
    assert native["ndcg"].idxmax() == "popular"
    pd.testing.assert_series_equal(native.loc["baseline-als"], surprise.loc["baseline-als"])
    cli("report", "results")
    assert "NDCG" in Path("results/report.html").read_text("utf-8")


def test_svd_has_lower_precision_than_popular_on_movielens(find_real_data):
    result = cfbench.run({"models": "svd-sgd", "ranking": {}}, data=find_real_data("ml-100k.data"))
    precision = result.ranking.set_index("model")["precision"]
    assert 0.3 < precision["svd-sgd"] / precision["popular"] < 0.7


def test_multiple_cutoffs_match_separate_runs(ratings):
    def compute_metrics(k):
        frame = cfbench.run({"models": "svd-sgd", "ranking": {"k": k}}, data=ratings).ranking
        return frame.set_index(["k", "model"])

    combined = compute_metrics([200, 3]).sort_index()
    pd.testing.assert_frame_equal(
        combined, pd.concat([compute_metrics(3), compute_metrics(200)]).sort_index()
    )


def test_hits_file_reproduces_recall(ratings):
    result = cfbench.run({"models": "popular", "seed": [0, 1]}, data=ratings, out="results")
    hits = pd.read_parquet(result.folders[0] / "hits.parquet")
    recall = (hits["popular"].map(len) / hits["n_relevant"]).groupby(hits["seed"]).mean()
    assert recall.tolist() == pytest.approx(result.ranking["recall"].tolist())


@pytest.mark.parametrize(
    ("scale_factor", "offset", "threshold"), [(2.5, -2.5, 7.5), (0.25, -0.25, 0.75)]
)
def test_default_relevance_threshold_is_the_top_quarter_of_the_scale(
    cli, ratings, scale_factor, offset, threshold
):
    expected = cfbench.run({"models": "popular", "ranking": {"relevant": 4}}, data=ratings).ranking
    ratings.assign(rating=ratings["rating"] * scale_factor + offset).to_csv(
        "ratings.csv", index=False
    )
    assert f"at least {threshold}" in cli.run("ranking: {}\nmodels: [popular]").out
    assert cfbench.run("experiment.yaml").ranking["ndcg"].equals(expected["ndcg"])
