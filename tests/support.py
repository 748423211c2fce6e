"""Helpers that several test files share."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from cfbench._runtime.blas_threads import limit_blas_threads
from cfbench._runtime.progress import NULL_LISTENER
from cfbench.config.data import DataSettings
from cfbench.config.experiment import ModelEntry, RankingSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import load_dataset
from cfbench.datasets.synthetic_orders import generate_order_log
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.experiment.plan import ExperimentPlan
from cfbench.models.fitting import fit_model
from cfbench.models.registry import BUILT_IN_MODELS
from cfbench.models.spec import ModelSpec
from cfbench.splitting.validation import Validation

ROOT = Path(__file__).parents[1]
CFBENCH_COMMAND = [sys.executable, "-m", "cfbench"]
DAY, IMPLICIT = 86_400, {"feedback": "implicit"}


def generate_orders():
    """Return a year of order lines, in baskets and with many repeated purchases."""
    users, items, times = generate_order_log(6000, 150, 120, seed=0)
    return pd.DataFrame({"user": users, "item": items}).astype(str).assign(time=times)


def load_test_dataset(source, **settings):
    if isinstance(source, pd.DataFrame):
        return load_dataset(DataSettings(path="frame", **settings), frame=source)
    return load_dataset(DataSettings(path=source, **settings))


def to_rows(dataset):
    users, items = dataset.user_ids.to_pylist(), dataset.item_ids.to_pylist()
    rows = zip(dataset.user_indices, dataset.item_indices, dataset.values.tolist(), strict=True)
    return [(users[user], items[item], value) for user, item, value in rows]


def build_split(dataset, settings=None, seed=0, fold=0, **ranking):
    settings = parse_split(settings or "random")
    return SplitCache(dataset, settings, RankingSettings(**ranking))[SplitKey(seed, fold)]


def build_planned_split(source, split, ranking=None, data=None, seed=0):
    """Return the first split of an experiment on `source`, a path or a table, as `run` loads it."""
    config = {"data": data or {}, "split": split, "ranking": ranking, "models": "popular"}
    [plan] = ExperimentPlan.from_config(config, source, seed=seed).get_dataset_plans()
    plan, split_cache = plan.load_data(NULL_LISTENER)
    return split_cache[plan.split_keys[0]]


def build_train_and_pairs(source, max_pairs=3000):
    """Return the default split's training ratings, and a sample of pairs from all three parts."""
    split = build_split(load_test_dataset(source))
    in_file_order = np.argsort(split.rows)
    return split.train, split.pairs.select_rows(in_file_order[:: len(split.rows) // max_pairs + 1])


def build_model(name, engine="native", seed=0, **params):
    return ModelSpec.from_entry(
        ModelEntry(name=name, label=name, params=params), engine
    ).build_model(seed)


def build_fitted_model(name, train, engine="native", seed=0, validation=None, **params):
    model = build_model(name, engine, seed, **params)
    with limit_blas_threads():
        fit_model(model, train, validation or Validation())
    return model


def get_only_directory(output_directory="results", pattern="[!.]*"):
    [directory] = [path for path in Path(output_directory).glob(pattern) if path.is_dir()]
    return directory


def read_deterministic_files(directory):
    """Return the content of each file in a results directory that holds no timing or date."""
    timing_files = ("timings.csv", "run.json", "summary.md")
    files = [
        path for path in directory.rglob("*") if path.is_file() and path.name not in timing_files
    ]
    assert files
    return {path.relative_to(directory): path.read_bytes() for path in files}


# Every built-in model except `predictions`, which reads another tool's output.
FITTED_MODEL_NAMES = [name for name in BUILT_IN_MODELS if name != "predictions"]
