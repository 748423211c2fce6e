"""Tasks share neighbour searches without changing their scores or timings."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench._runtime import timer
from cfbench.execution import executor
from cfbench.models.neighbours.knn import KnnBasic
from tests.needs_surprise import needs_surprise
from tests.support import read_deterministic_files

KNN_MODELS = ["knn-basic", "knn-means", "knn-baseline"]


@pytest.fixture
def dense_ratings():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((500, 250)) < np.linspace(0.95, 0.6, 250))
    return pd.DataFrame({"user": users, "item": items, "rating": rng.integers(1, 6, len(users))})


@pytest.fixture
def search_group_sizes(monkeypatch):
    """The number of models in each call of `search_neighbours`."""
    sizes, search = [], KnnBasic.search_neighbours
    monkeypatch.setattr(
        KnnBasic, "search_neighbours", lambda *args: sizes.append(len(args[2])) or search(*args)
    )
    return sizes


def disable_sharing(monkeypatch):
    monkeypatch.setattr("cfbench.splitting.split.enable_cache", lambda rows: None)
    monkeypatch.setattr(executor, "_MAX_TASKS_PER_SEARCH", 1)


@pytest.mark.parametrize(
    "similarity", [{}, {"name": "pearson_baseline", "user_based": False}], ids=["msd", "items"]
)
def test_knn_models_share_one_search_without_changing_results(
    dense_ratings, search_group_sizes, monkeypatch, similarity
):
    models = [
        {
            "name": name,
            "label": f"{name}-{k}",
            "params": {"k": k, "min_k": min_k, "sim_options": similarity},
        }
        for name in KNN_MODELS
        for k, min_k in [(3, 1), (60, 50), (20, 21)]
    ]
    experiment = {"models": [*models, "baseline-als", "baseline-regression", "svd-als1"]}
    shared = cfbench.run(experiment, data=dense_ratings, out="shared", jobs=2)
    assert search_group_sizes == [9]
    disable_sharing(monkeypatch)
    unshared = cfbench.run(experiment, data=dense_ratings, out="unshared", jobs=1)
    assert search_group_sizes == [9] + [1] * 9
    assert read_deterministic_files(shared.folders[0]) == read_deterministic_files(
        unshared.folders[0]
    )


def test_trials_share_one_search_per_fold_and_similarity(
    dense_ratings, search_group_sizes, monkeypatch
):
    grid = {"k": [5, 40], "bsl_options.reg_u": [1, 30], "sim_options.name": ["msd", "cosine"]}
    shared = cfbench.tune("knn-baseline", grid=grid, data=dense_ratings, out="shared")
    assert search_group_sizes[:6] == [4] * 6
    disable_sharing(monkeypatch)
    unshared = cfbench.tune("knn-baseline", grid=grid, data=dense_ratings, out="unshared")
    pd.testing.assert_frame_equal(shared.trials, unshared.trials, check_exact=True)


def test_shared_search_time_is_added_to_each_models_timing(dense_ratings, monkeypatch):
    search = KnnBasic.search_neighbours
    monkeypatch.setattr(
        KnnBasic, "search_neighbours", lambda *args: timer.add_elapsed_time(1000) or search(*args)
    )
    directory = cfbench.run({"models": KNN_MODELS}, data=dense_ratings, out="results").folders[0]
    seconds = pd.read_csv(directory / "timings.csv")["predict_seconds"]
    assert seconds.tolist() == pytest.approx([1000] * 3, abs=100)


def test_model_failure_does_not_fail_its_task_group(dense_ratings):
    diverging_params = {"bsl_options": {"method": "sgd", "learning_rate": 50}}
    models = ["knn-basic", {"name": "knn-baseline", "params": diverging_params}, "knn-means"]
    result = cfbench.run({"models": models}, data=dense_ratings)
    assert list(result.failures) == ["knn-baseline"]
    assert set(result.metrics["model"]) == {"knn-basic", "knn-means"}


@needs_surprise
def test_surprise_timings_exclude_lock_wait_time(dense_ratings, monkeypatch):
    waits = []

    class SlowLock(nullcontext):
        def __enter__(self):
            waits.append(1000)

    monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=lambda: sum(waits)))
    monkeypatch.setattr("cfbench.models.adapters.global_rngs._global_rng_lock", SlowLock())
    experiment = {"models": "baseline-als", "engine": "surprise"}
    directory = cfbench.run(experiment, data=dense_ratings[:2000], out="results").folders[0]
    assert waits
    assert not pd.read_csv(directory / "timings.csv")[["fit_seconds", "predict_seconds"]].any(
        axis=None
    )
