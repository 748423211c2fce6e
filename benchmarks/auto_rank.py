"""Scores, time and memory of auto-rank on published ranking splits and on back-tests.

Results are kept in OUTPUT_DIRECTORY; run `cfbench report` on it for confidence intervals.
"""

import csv
import json
import re
import statistics
from pathlib import Path

from benchmarks.datasets import CACHE_DIRECTORY, find_real_dataset, get_synthetic_dataset
from benchmarks.measurement import Measurement, print_row, run_cfbench, run_job

OUTPUT_DIRECTORY = CACHE_DIRECTORY / "auto-rank"
LEAVE_LAST_OUT = {"kind": "leave-last-out", "cv": True}


def evaluate_auto_rank(name, data, split, ranking, metrics, seeds=(0,)):
    """Run auto-rank in one process per seed, so that time and memory are per seed."""
    scores = []
    for seed in seeds:
        experiment = {"data": {"name": name, **data}, "split": split, "ranking": ranking}
        config_path = CACHE_DIRECTORY / f"{name}.yaml"
        config_path.write_text(
            json.dumps(experiment | {"seed": seed, "models": "auto-rank"}, default=str)
        )
        measurement = run_cfbench("run", config_path, "--out", OUTPUT_DIRECTORY)
        run_directory = re.search(r"^Wrote (.*)$", measurement.output, re.M)[1]
        with Path(run_directory, "ranking.csv").open() as file:
            scores += [row for row in csv.DictReader(file) if row["model"] == "auto-rank"]
        print_row(f"auto-rank, {name}, seed {seed}", measurement)
    means = (
        f"{metric} {statistics.fmean(float(row[metric]) for row in scores):.4f}"
        for metric in metrics
    )
    print(f"| {name} at k = {ranking['k']}: {', '.join(means)} |", flush=True)


def benchmark_top_n(names=("electronics", "ml-1m", "gowalla", "yelp2018"), seeds=(0, 1, 2)):
    """auto-rank on the four splits of top-N papers, with three seeds."""
    for name in names:
        train, test = (
            find_real_dataset(f"lists/{name}-{part}.txt.gz") for part in ("train", "test")
        )
        data, split = {"path": train, "layout": "lists"}, {"kind": "predefined", "test": test}
        evaluate_auto_rank(name, data, split, {"k": 20}, ["recall", "ndcg"], seeds)


def benchmark_next_item(names=("beauty", "sports", "ml-1m")):
    """auto-rank on each user's last item, in the three data sets of next-item papers."""
    for name in names:
        data = {"path": find_real_dataset(f"sequences/{name}.txt.gz"), "layout": "sequences"}
        evaluate_auto_rank(
            f"{name}-sequences", data, LEAVE_LAST_OUT, {"k": 10}, ["hit_rate", "ndcg"]
        )


def benchmark_next_item_serving():
    """Latency of auto-rank's `top` for a history of 20 items, on Beauty."""
    measurement = run_job(
        "time_filtered_top", find_real_dataset("sequences/beauty.txt.gz"), module="ranker_jobs"
    )
    for description, seconds in json.loads(measurement.output).items():
        print_row(
            f"auto-rank's `top` on Beauty, {description}", Measurement(seconds), target="under 5 ms"
        )


def build_backtest_split(period):
    return {"kind": "temporal", "period": period, "folds": 4}


def benchmark_back_tests():
    """auto-rank on the last four periods of Online Retail and of MovieTweetings."""
    retail = {"path": find_real_dataset("online-retail.csv.gz"), "feedback": "implicit"}
    evaluate_auto_rank(
        "retail-repeats", retail, build_backtest_split("14d"), {"k": 10, "repeats": True}, ["ndcg"]
    )
    evaluate_auto_rank("retail-new", retail, build_backtest_split("14d"), {"k": 10}, ["ndcg"])
    tweets = {"path": find_real_dataset("movietweetings-100k.dat")}
    evaluate_auto_rank(
        "movietweetings", tweets, build_backtest_split("7d"), {"k": 10, "relevant": 7.5}, ["ndcg"]
    )


def benchmark_long_log():
    """auto-rank on the last fortnight of ten million synthetic purchases."""
    data = {"path": get_synthetic_dataset("shop-10m"), "feedback": "implicit"}
    evaluate_auto_rank(
        "shop-10m",
        data,
        build_backtest_split("14d") | {"folds": 1},
        {"k": 10, "repeats": True},
        ["ndcg"],
    )
