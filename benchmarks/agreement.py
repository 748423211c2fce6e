"""Differences of ranker scores and ranking metrics from irspack's and implicit's."""

import irspack
import numpy as np
import scipy.sparse
from implicit.evaluation import mean_average_precision_at_k

from benchmarks.ranker_jobs import RankingTask, build_irspack_model, fit_implicit_model
from benchmarks.rating_jobs import build_model
from cfbench._runtime.context import open_task_context
from cfbench.metrics import ranking
from cfbench.retrieval.top_k import select_top_k

CUTOFF = 10


def compare_ranker_scores(path):
    """Yield (description, peer name, maximum score difference relative to the maximum score)."""
    # irspack prunes rp3beta's weights per target item and cfbench per source item: disable it.
    for name, params in [("ease", {}), ("rp3beta", {"k": 10**6})]:
        task, model = RankingTask(path, name, **params), build_model(name, **params)
        users = np.arange(task.train.n_users, dtype=np.int32)
        with open_task_context(name):
            model.fit(task.train)
            actual = scipy.sparse.csr_array(model.scores(task.train.build_queries(users))).toarray()
        expected = build_irspack_model(task, name).learn().get_score(users)
        is_unseen = task.matrix.toarray() == 0
        actual, expected = (
            scores[is_unseen] / scores[is_unseen].max() for scores in (actual, expected)
        )
        yield f"{name}'s scores", "irspack", np.abs(actual - expected).max()


def compare_ranking_metrics(path):
    """Yield (metric, peer name, difference) for the same lists, on users and items in train."""
    task = RankingTask(path, "ials", n_users=None)
    peer, n_items = fit_implicit_model("ials", task.params, task.matrix), task.train.n_items
    test = task.split.get_ranking_test_set()
    pairs = np.array(
        [test.relevant_items.broadcast_rows(test.queries.users), test.relevant_items.others]
    )
    pairs = pairs[:, (pairs >= 0).all(axis=0)]
    relevance = scipy.sparse.csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), task.matrix.shape)
    users = np.flatnonzero(relevance.getnnz(axis=1)).astype(np.int32)
    scores = peer.user_factors @ peer.item_factors.T
    seen = task.train.by_user.select_rows(users)
    top_items, _ = select_top_k(
        lambda rows: scores[users[rows]], n_items, CUTOFF, seen, None, 10**6
    )
    is_hit = np.take_along_axis(relevance[users].toarray() > 0, top_items, axis=1)
    hits = ranking.Hits(is_hit, relevance[users].getnnz(axis=1), CUTOFF)

    evaluator = irspack.Evaluator(relevance, cutoff=CUTOFF, masked_interactions=task.matrix)
    expected = evaluator.get_score_from_score_matrix(scores)
    for name, compute_metric in [
        ("ndcg", ranking.compute_ndcg),
        ("precision", ranking.compute_precision),
        ("recall", ranking.compute_recall),
        ("hit", ranking.compute_hit_rate),
    ]:
        yield name, "irspack", abs(compute_metric(hits).mean() - expected[name])
    expected_map = mean_average_precision_at_k(
        peer, task.matrix, relevance, CUTOFF, show_progress=False
    )
    yield "map", "implicit", abs(ranking.compute_average_precision(hits).mean() - expected_map)
