"""Held-out users, sessions and baskets: the cost of per-event queries, and Cornac's baselines."""

import csv
import gzip
import json
import re
from pathlib import Path

from benchmarks.datasets import CACHE_DIRECTORY, find_real_dataset
from benchmarks.measurement import Measurement, print_row, run_cfbench

LONG_SESSION_LENGTH = 10_000
PER_EVENT = {"queries": "per-event", "repeats": True}


def run_experiment(name, experiment, *options):
    """Return the command's measurement, and each model's row of scores with its `seconds`."""
    config_path = CACHE_DIRECTORY / f"{name}.yaml"
    config_path.write_text(json.dumps(experiment, default=str))
    measurement = run_cfbench("run", config_path, "--out", CACHE_DIRECTORY / "protocols", *options)
    directory, rows = Path(re.search(r"^Wrote (.*)$", measurement.output, re.M)[1]), {}
    for file_name in ("ranking.csv", "timings.csv"):
        with (directory / file_name).open() as file:
            for row in csv.DictReader(file):
                rows.setdefault(row["model"], {}).update(row)
    for row in rows.values():
        row["seconds"] = float(row["fit_seconds"]) + float(row["predict_seconds"])
    return measurement, rows


def benchmark_sessions(models=("markov", "item-knn", "ials")):
    """Per-event queries on Diginetica, with and without one more session of 10,000 events."""
    train, test = (find_real_dataset(f"sessions/diginetica-{p}.txt.gz") for p in ("train", "test"))
    lines = gzip.decompress(test.read_bytes()).decode().splitlines()
    items = [item for line in lines for item in line.split()[1:]][:LONG_SESSION_LENGTH]
    long_test = CACHE_DIRECTORY / "diginetica-long-test.txt"
    long_test.write_text("\n".join([*lines, " ".join(["long", *items])]))
    for model in models:
        for description, path in [("", test), (", with the long session", long_test)]:
            experiment = {
                "data": {"path": train, "layout": "sequences"},
                "split": {"kind": "predefined", "test": path},
                "ranking": PER_EVENT | {"k": 20},
                "models": model,
            }
            print_row(
                f"{model}, Diginetica{description}", run_experiment("sessions", experiment)[0]
            )


def compare_with_cornac(name, experiment, cornac_name, params, models, metrics):
    """Run a Cornac model and `models` on one core, and print their times and `metrics`."""
    entries = [{"name": f"cornac:{cornac_name}", "params": params}, *models]
    _, rows = run_experiment(name, experiment | {"models": entries}, "--jobs", 1)
    for label, row in rows.items():
        scores = ", ".join(f"{metric}@{row['k']} {float(row[metric]):.4f}" for metric in metrics)
        print_row(f"{label}, {name}: {scores}", Measurement(row["seconds"]))


def benchmark_cornac_vaecf():
    """Cornac's VAECF on goodbooks' held-out users. It needs torch."""
    path = find_real_dataset("goodbooks/ratings.parquet")
    experiment = {
        "data": {"path": path, "min_rating": 4, "min_user_ratings": 5},
        "split": {"kind": "user-holdout", "test": 0.04684, "history": 0.82},
        "ranking": {"k": 20},
    }
    params = {"k": 64, "autoencoder_structure": [200], "beta": 0.2, "batch_size": 250}
    params |= {"learning_rate": 0.002, "n_epochs": 20}
    metrics = ["capped_recall", "ndcg"]
    compare_with_cornac("goodbooks", experiment, "VAECF", params, ["ease", "ials"], metrics)


def benchmark_cornac_sasrec():
    """Cornac's SASRec on each user's last item in Beauty. It needs torch."""
    experiment = {
        "data": {"path": find_real_dataset("sequences/beauty.txt.gz"), "layout": "sequences"},
        "split": {"kind": "leave-last-out", "cv": True},
    }
    params = {"embedding_dim": 64, "max_len": 10, "num_blocks": 1, "n_sample": 1024}
    params |= {"learning_rate": 0.003, "dropout": 0.3, "n_epochs": 25}
    models = ["markov", "recurrent"]
    compare_with_cornac("beauty", experiment, "SASRec", params, models, ["hit_rate", "ndcg"])


def benchmark_cornac_tifuknn():
    """Cornac's TIFUKNN on the last basket of 2,000 users of Ta-Feng."""
    experiment = {
        "data": {"path": find_real_dataset("baskets/ta-feng.csv.gz"), "feedback": "implicit"},
        "split": {"kind": "leave-last-out", "cv": True},
        "ranking": PER_EVENT | {"users": 2000},
    }
    models = ["repeat"]
    compare_with_cornac("ta-feng", experiment, "TIFUKNN", {}, models, ["recall", "ndcg"])
