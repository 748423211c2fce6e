"""Every command and Python function, on a small and a large input."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.datasets import CACHE_DIRECTORY, find_real_dataset, get_dataset_with_shape
from benchmarks.measurement import ROOT, run_cfbench, run_python, time_call


def _build_commands(data, output_directory):
    rating_path, ranking_path, data_options = (
        output_directory / "rating.model",
        output_directory / "ranking.model",
        ["--data", data],
    )
    models = ["--models", "baseline-als,svd-sgd,knn-baseline,ensemble-ridge"]
    output_options = ["--out", output_directory / "results"]
    (history_path := output_directory / "history.csv").write_text(
        "".join(data.open().readlines(20_000))
    )
    return {
        "models": ["models"],
        "data info": ["data", "info", data],
        "data split": [
            "data",
            "split",
            ROOT / "configs/champaign.yaml",
            *data_options,
            "-o",
            output_directory / "splits",
        ],
        "run, 4 models": ["run", "configs/champaign.yaml", *data_options, *models, *output_options],
        "tune svd-sgd --lambda-grid": [
            "tune",
            "svd-sgd",
            "--lambda-grid",
            *data_options,
            *output_options,
        ],
        "report": ["report", output_directory / "results"],
        "report --format latex": ["report", output_directory / "results", "--format", "latex"],
        "fit svd-sgd": ["fit", "svd-sgd", *data_options, "-o", rating_path],
        "fit ials": ["fit", "ials", *data_options, "-o", ranking_path],
        "predict, all rows": [
            "predict",
            rating_path,
            data,
            "-o",
            output_directory / "predictions.csv",
        ],
        "recommend, all users": ["recommend", ranking_path, "-o", output_directory / "top.csv"],
        "recommend --history": [
            "recommend",
            rating_path,
            "--history",
            history_path,
            "-o",
            output_directory / "new.csv",
        ],
        "similar, all items": ["similar", ranking_path, "-o", output_directory / "similar.csv"],
    }


def _time_api_functions(path, output_directory):
    """Return the seconds per API call, after a warm-up that loads the libraries and kernels."""
    import pandas as pd

    import cfbench as api

    frame, seconds = pd.read_csv(path), {}

    def record_time(name, function, repeats=1):
        measurement, result = time_call(function, repeats)
        seconds[name] = measurement.seconds
        return result

    models = ["baseline-als", "svd-sgd", "knn-baseline", "ensemble-ridge"]
    api.run(data="data/champaign-synthetic.csv", models=models, out=output_directory / "warm-up")
    api.write_report(output_directory / "warm-up")
    api.fit("ials", data="data/champaign-synthetic.csv").similar()
    result = record_time(
        "run, 4 models", lambda: api.run(data=frame, models=models, out=output_directory / "api")
    )
    record_time("its leaderboard and predictions", lambda: (result.leaderboard, result.predictions))
    record_time("tune, λ grid", lambda: api.tune("svd-sgd", data=frame, lambda_grid=True))
    record_time("write_report", lambda: api.write_report(output_directory / "api"))
    record_time(
        "write_splits", lambda: api.write_splits(data=frame, out=output_directory / "api-splits")
    )
    rating_model = record_time("fit svd-sgd", lambda: api.fit("svd-sgd", data=frame))
    ranking_model = record_time("fit ials", lambda: api.fit("ials", data=frame))
    record_time("save", lambda: rating_model.save(output_directory / "api.model"))
    record_time("load", lambda: api.load(output_directory / "api.model"))
    user, item = frame.iloc[0, :2].tolist()
    record_time("predict, all rows", lambda: rating_model.predict(frame))
    record_time("predict, one row", lambda: rating_model.predict(frame[:1]), 5)
    record_time("recommend, all users", ranking_model.recommend)
    record_time("recommend, one user", lambda: ranking_model.recommend(user), 5)
    record_time("similar, all items", ranking_model.similar)
    record_time("similar, one item", lambda: ranking_model.similar(item), 5)
    record_time("top", lambda: ranking_model.top(user), 101)
    record_time("top, with a history", lambda: ranking_model.top("new", history=[item]), 101)
    history = pd.DataFrame({"item": [item], "rating": 5})
    record_time("top, with a DataFrame", lambda: ranking_model.top("new", history=history), 101)
    return seconds


def benchmark_everyday():
    """Every command and Python function, on a small and a large input."""
    rows = {}
    for data in (
        find_real_dataset("ml-latest-small.csv"),
        get_dataset_with_shape(3_000_000, 150_000, 30_000, 5, 1.2, 1.6),
    ):
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as output_directory:
            for name, arguments in _build_commands(data, Path(output_directory)).items():
                run = run_cfbench(*arguments)
                rows.setdefault(f"`{name}`", []).append(
                    f"{run.seconds:.2g} s, {run.peak_megabytes:,.0f} MB"
                )
            last_line = run_python(
                "-m", "benchmarks.commands", data, output_directory
            ).output.splitlines()[-1]
            for name, seconds in json.loads(last_line).items():
                rows.setdefault(f"Python: {name}", []).append(f"{seconds:.2g} s")
    print("\n| Work | 100,000 ratings | 3 million |\n|---|--:|--:|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    print("\n" + json.dumps(_time_api_functions(*map(Path, sys.argv[1:]))))
