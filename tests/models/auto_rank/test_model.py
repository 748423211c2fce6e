"""Test auto-rank's member selection and the properties of its recommendations."""

from copy import replace

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.metrics.ranking import compute_hits, compute_ndcg
from cfbench.models.scoring.factory import create_scorer
from tests.models.auto_rank.support import N_ITEMS, build_implicit_split, fit_with_validation
from tests.support import DAY, IMPLICIT, build_model, generate_orders


def compute_mean_ndcg(model, split):
    test_set = split.get_ranking_test_set()
    top_k = create_scorer(model, split.train).recommend(test_set.queries, 10)
    return compute_ndcg(compute_hits(test_set, top_k.item_indices, 10)).mean()


@pytest.fixture(scope="module")
def model(split):
    return fit_with_validation(split)


def test_sequential_data_selects_and_reports_a_sequence_model(model, split):
    assert compute_mean_ndcg(model, split) > 1.3 * compute_mean_ndcg(
        fit_with_validation(split, "ease"), split
    )
    assert model.tags.uses_times
    selection_remark = model.remarks()[0]
    assert "markov" in selection_remark or "recurrent" in selection_remark
    assert "The ease member keeps the 199 most rated of 200 items" in model.remarks()[-1]


def test_timestamps_are_ignored_under_a_random_split(random_walks):
    recommendations = []
    for frame in (random_walks[:1500], random_walks[:1500].assign(time=3e9 - random_walks["time"])):
        split = build_implicit_split(frame, "random")
        model = fit_with_validation(split)
        assert model.reranker is not None
        assert not model.tags.uses_times
        recommendations.append(
            create_scorer(model, split.train)
            .recommend(split.get_ranking_test_set().queries, 10)
            .item_indices
        )
    np.testing.assert_array_equal(*recommendations)


def test_backtest_combines_repeat_and_trending_signals():
    rng = np.random.default_rng(0)
    users, days = rng.integers(150, size=5000), rng.uniform(0, 70, size=5000)
    repeat_items = (3 * users + rng.integers(3, size=5000)) % 150
    trending_items = 150 + (days // 20).astype(int) * 4 + rng.integers(4, size=5000)
    items = np.where(rng.random(5000) < 0.5, repeat_items, trending_items)
    frame = pd.DataFrame({"user": users, "item": items, "time": 1.5e9 + (DAY * days).round()})
    split = build_implicit_split(
        frame, {"kind": "temporal", "period": "4d", "folds": 1}, repeats=True
    )
    member_ndcgs = [
        compute_mean_ndcg(fit_with_validation(split, name), split)
        for name in ("repeat", "trending")
    ]
    assert compute_mean_ndcg(fit_with_validation(split), split) > 1.1 * max(member_ndcgs)


def test_scores_are_independent_of_the_batch(model, split):
    queries = split.get_ranking_test_set().queries.select_rows(slice(0, 30))
    single_query_scores = [
        model.scores(queries.select_rows(slice(row, row + 1))) for row in range(30)
    ]
    np.testing.assert_array_equal(np.vstack(single_query_scores), model.scores(queries))


def test_item_filters_apply_before_candidate_selection(model, split):
    query = split.get_ranking_test_set().queries.select_rows(slice(0, 1))
    unfiltered = create_scorer(model, split.train).recommend(query, N_ITEMS)
    is_candidate = unfiltered.scores[0] >= 1
    assert is_candidate.sum() == model.candidate_generator.n_candidates
    allowed = np.ones(split.train.n_items, bool)
    allowed[unfiltered.item_indices[0, is_candidate][1:]] = False
    filtered = create_scorer(model, split.train).recommend(replace(query, allowed=allowed), 20)
    assert allowed[filtered.item_indices].all()
    assert (filtered.scores >= 1).all()
    assert filtered.scores[0, 0] == unfiltered.scores[0, 0]


def test_state_round_trips_and_truncated_arrays_are_rejected(model, split):
    sizes = split.train.n_users, split.train.n_items
    queries = split.get_ranking_test_set().queries
    restored = build_model("auto-rank")
    restored.set_state(model.get_state(), *sizes)
    np.testing.assert_array_equal(restored.scores(queries), model.scores(queries))
    for name in ("reranker/hidden_weights", "reranker/output_weights", "item_statistics"):
        with pytest.raises(ValueError, match="has shape"):
            restored.set_state(model.get_state() | {name: model.get_state()[name][1:]}, *sizes)


def test_ease_is_skipped_when_no_item_has_five_ratings():
    rows = np.arange(6000)
    frame = pd.DataFrame(
        {"user": rows // 3 % 100 * 7 + rows % 3 + rows // 300 % 4, "item": rows // 3}
    )
    remarks = " ".join(fit_with_validation(build_implicit_split(frame, "random")).remarks())
    assert "It orders candidates" in remarks
    assert "ease" not in remarks


def test_small_dataset_uses_fixed_weights(random_walks):
    model = fit_with_validation(build_implicit_split(random_walks[:60], "leave-last-out"))
    assert "too small" in model.remarks()[0]


def test_memory_estimate_at_netflix_size_is_below_16_gb():
    """On a machine with 24 GB, the dataset and its split leave 16 GB available."""
    assert build_model("auto-rank").memory_needed(480_189, 17_770, 60_288_304) < 16e9


def test_similar_items_match_item_knn():
    orders = generate_orders()
    actual, expected = (
        cfbench.fit(name, data=orders, reading=IMPLICIT).similar(n=5)
        for name in ("auto-rank", "item-knn")
    )
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-5)


@pytest.mark.parametrize(("name", "min_ndcg"), [("ml-100k.data", 0.38), ("champaign.csv", 0.115)])
def test_ndcg_on_real_data_exceeds_threshold_and_popular(find_real_data, name, min_ndcg):
    result = cfbench.run(data=find_real_data(name), models="auto-rank")
    ndcg = result.ranking.set_index("model")["ndcg"]
    assert ndcg["auto-rank"] > max(min_ndcg, ndcg["popular"])
