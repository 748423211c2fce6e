"""Scores of models with their default parameters on the real rating data sets."""

import csv
import json
import tempfile
from pathlib import Path

from benchmarks.datasets import find_real_dataset
from benchmarks.measurement import run_cfbench

TIMESTAMPED_DATASETS = [
    "amazon-music.dat.gz", "ml-100k.data", "ml-latest-small.csv", "movietweetings-100k.dat"
]  # fmt: skip


def print_score_table(dataset_names, split, models, file_name, metric):
    """Print a row of test scores for each of `dataset_names`."""
    print(f"\n| {metric}, {split} | {' | '.join(models)} |\n|---|{'--:|' * len(models)}")
    for name in dataset_names:
        with tempfile.TemporaryDirectory() as output_directory:
            experiment = {"data": str(find_real_dataset(name)), "split": split, "models": models}
            (config_path := Path(output_directory, "experiment.yaml")).write_text(
                json.dumps(experiment)
            )
            run_cfbench("run", config_path, "--out", output_directory)
            rows = csv.DictReader(
                next(Path(output_directory).glob(f"*/{file_name}")).read_text().splitlines()
            )
        scores = {row["model"]: row[metric] for row in rows if row.get("split", "test") == "test"}
        cells = (f"{float(scores[model]):.4f}" for model in models)
        print(f"| {name.partition('.')[0]} | {' | '.join(cells)} |", flush=True)


def benchmark_ratings_by_time():
    """Test RMSE under a temporal split, and on each user's last basket."""
    models = ["baseline-regression", "bayesian-mf", "auto"]
    for split in ("temporal", "leave-last-out"):
        print_score_table(TIMESTAMPED_DATASETS, split, models, "metrics.csv", "rmse")


def benchmark_default_lists():
    """The rankers' NDCG@10 on the default split."""
    models = ["popular", "item-knn", "rp3beta", "bpr", "ials", "ease", "graph-filter", "softmax-mf"]
    print_score_table(
        ["champaign.csv", *TIMESTAMPED_DATASETS],
        "random",
        [*models, "auto-rank"],
        "ranking.csv",
        "ndcg",
    )
