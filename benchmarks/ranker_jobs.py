"""Ranker jobs for cfbench and its peers at equal settings. `score` is NDCG on sampled users."""

import json
import sys

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import cfbench
from benchmarks.measurement import time_call
from benchmarks.rating_jobs import build_model
from cfbench._runtime.context import open_task_context
from cfbench._runtime.resources import get_available_cores
from cfbench.config.data import DataSettings
from cfbench.config.experiment import RankingSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import load_dataset
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.metrics.ranking import compute_hits, compute_ndcg
from cfbench.models.scoring.factory import create_scorer

WARM_UP_DATA = "data/champaign-synthetic.csv"  # Fitted first, to load the kernels.


# Parameters that make a model compute what its peers do, and that the peers are given too.
PEER_PARAMS = {"item-knn": {"neighbours": "history"}, "ials": {"reg": 30}}


class RankingTask:
    """NDCG@10 on the default split of ratings, or NDCG@20 on a tenth of each user's list."""

    def __init__(self, path, name, n_users=5000, **params):
        is_adjacency_list = str(path).endswith(".txt.gz")
        dataset = load_dataset(
            DataSettings(path=path, **{"layout": "lists"} if is_adjacency_list else {})
        )
        split = {"kind": "per-user", "train": 0.9, "test": 0.1} if is_adjacency_list else "random"
        self.split = SplitCache(dataset, parse_split(split), RankingSettings(users=n_users))[
            SplitKey(0)
        ]
        params |= PEER_PARAMS.get(name, {})
        self.train, self.params = self.split.train, build_model(name, **params).params
        self.matrix, self.k = build_interaction_matrix(self.train), 20 if is_adjacency_list else 10

    def build_result(self, measurement, ranker):
        test_set = self.split.get_ranking_test_set()
        lists = create_scorer(ranker, self.train).recommend(test_set.queries, self.k)
        ndcg = compute_ndcg(compute_hits(test_set, lists.item_indices, self.k)).mean()
        return {"seconds": measurement.seconds, "score": float(ndcg)}


class PeerRanker(cfbench.Ranker):
    """Adapter for another library's fitted model; `score_users` maps user indices to scores."""

    def __init__(self, score_users):
        super().__init__()
        self.score_users = score_users

    def fit(self, ratings):
        raise NotImplementedError("the wrapped model is fitted by its own library")

    def scores(self, queries):
        rows = np.array(self.score_users(queries.users.clip(0)), np.float32, order="C")
        rows[queries.users < 0] = 0
        return rows


def build_interaction_matrix(train):
    return scipy.sparse.csr_matrix((np.ones(len(train), np.float32), (train.users, train.items)))


def time_cfbench_fit(path, name, repeats=1):
    cfbench.fit(name, data=WARM_UP_DATA)
    task, model = RankingTask(path, name), build_model(name, **PEER_PARAMS.get(name, {}))
    with open_task_context(name):
        return task.build_result(time_call(lambda: model.fit(task.train), repeats)[0], model)


def build_irspack_model(task, name):
    import irspack

    params, matrix, core_count = task.params, task.matrix, get_available_cores()
    if name == "ease":
        peer = irspack.DenseSLIMRecommender(matrix, reg=params.reg)
    elif name == "rp3beta":
        peer = irspack.RP3betaRecommender(
            matrix, alpha=params.alpha, beta=params.beta, top_k=params.k, n_threads=core_count
        )
    else:  # cfbench's loss, divided by alpha
        peer = irspack.IALSRecommender(
            matrix,
            n_components=params.n_factors,
            alpha0=1 / params.alpha,
            reg=params.reg / params.alpha,
            nu=0,
            loss_type="ORIGINAL",
            max_cg_steps=params.cg_steps,
            train_epochs=params.n_epochs,
            n_threads=core_count,
        )
    return peer


def time_irspack_fit(path, name):
    task = RankingTask(path, name)
    peer = build_irspack_model(task, name)
    return task.build_result(time_call(peer.learn)[0], PeerRanker(peer.get_score))


def fit_implicit_model(name, params, matrix):
    import implicit

    with threadpool_limits(1, "blas"):  # As implicit's documentation recommends.
        if name == "ials":
            peer = implicit.als.AlternatingLeastSquares(
                params.n_factors,
                params.reg,
                1 + params.alpha,
                iterations=params.n_epochs,
                random_state=0,
            )
        elif name == "bpr":
            peer = implicit.bpr.BayesianPersonalizedRanking(
                params.n_factors,
                params.learning_rate,
                params.reg,
                iterations=params.n_epochs,
                random_state=0,
            )
        else:  # implicit's K includes the item itself.
            peer = implicit.nearest_neighbours.CosineRecommender(K=params.k + 1)
        peer.fit(matrix, show_progress=False)
    return peer


def time_implicit_fit(path, name, repeats=1):
    task = RankingTask(path, name)
    measurement, peer = time_call(
        lambda: fit_implicit_model(name, task.params, task.matrix), repeats
    )

    def score_users(users):
        if name == "item-knn":
            return (task.matrix[users] @ peer.similarity).toarray()
        return peer.user_factors[users] @ peer.item_factors.T

    return task.build_result(measurement, PeerRanker(score_users))


def time_serving(path, name="ials"):
    """Time recommendation for all users and for one, by cfbench and implicit, fit on all rows."""
    data = {"path": path, "layout": "lists"} if path.endswith(".txt.gz") else {"path": path}
    model = cfbench.fit(name, config={"data": data, "models": [name]}, params=PEER_PARAMS.get(name))
    matrix = build_interaction_matrix(model.train)
    peer, users = fit_implicit_model(name, model.model.params, matrix), np.arange(matrix.shape[0])
    sampled_users = users[:: len(users) // 2000]
    user_ids, rows = (
        [model.user_ids[user].as_py() for user in sampled_users],
        [matrix[user] for user in sampled_users],
    )
    model.recommend(user_ids[0])
    calls = {
        "all_users": lambda: model.recommend(),
        "peer_all_users": lambda: peer.recommend(users, matrix),
        "single_user": lambda: [model.top(user) for user in user_ids],
        "peer_single_user": lambda: list(map(peer.recommend, sampled_users, rows, strict=False)),
    }
    seconds = {
        name: time_call(call, 3)[0].seconds / (len(sampled_users) if "single_user" in name else 1)
        for name, call in calls.items()
    }
    return {"output": json.dumps(seconds)}


def measure_top_latency(model, **filters):
    """Return the median seconds of `top` for a history of 20 items sampled by popularity."""
    history_items = np.random.default_rng(0).choice(model.train.items, (101, 20))
    histories = iter([[model.item_ids[item].as_py() for item in items] for items in history_items])
    return time_call(
        lambda: model.top(None, history=next(histories), **filters), len(history_items)
    )[0].seconds


def time_filtered_top(path):
    model = cfbench.fit("auto-rank", data=path, reading={"layout": "sequences"})
    items = model.item_ids.to_pylist()
    seconds = {
        "with no filter": measure_top_latency(model),
        "with 100 items excluded": measure_top_latency(model, exclude=items[:100]),
        "among half of the items": measure_top_latency(model, only=items[::2]),
    }
    return {"output": json.dumps(seconds)}


def time_fit_and_top(path, name):
    """Time the fit, and give the latency of `top` in `output`."""
    cfbench.fit(name, data=WARM_UP_DATA)
    measurement, model = time_call(lambda: cfbench.fit(name, data=path))
    if name != "auto-rank":  # Time the fit alone, without loading the file.
        with open_task_context(name):
            measurement, _ = time_call(lambda: build_model(name).fit(model.train))
    return {"seconds": measurement.seconds, "output": str(measure_top_latency(model))}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
