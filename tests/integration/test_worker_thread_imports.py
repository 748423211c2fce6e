"""Commands run in a new process, where only the main thread may import modules."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.needs_cornac import needs_cornac
from tests.needs_surprise import needs_surprise
from tests.support import FITTED_MODEL_NAMES, ROOT

IMPORT_GUARD_COMMAND = [sys.executable, Path(__file__).with_name("import_guard.py")]


def run_with_import_guard(*arguments, **environment):
    """Run a command and return its stdout. Any import in a worker thread fails the test."""
    completed = subprocess.run(
        [*IMPORT_GUARD_COMMAND, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


@pytest.mark.parametrize(
    ("config", "engine"),
    [
        *((path, "native") for path in sorted(ROOT.glob("configs/*"))),
        pytest.param(ROOT / "configs/champaign.yaml", "surprise", marks=needs_surprise),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_bundled_config_runs_without_worker_thread_imports(ratings, config, engine):
    options = ["--data", "ratings.csv"]
    data_paths = set(re.findall(r"\.\./(data/[\w./-]+)", text := config.read_text()))
    if len(data_paths) > 1:  # --data replaces only one data set, so write a stub for each path.
        Path("configs").mkdir()
        config, options = shutil.copy(config, "configs"), ["--seed", "0"]
        for data_path in data_paths:
            Path(data_path).parent.mkdir(parents=True, exist_ok=True)
            rows = ratings[300:400] if "test" in data_path else ratings[:300]
            if "layout:" in text:
                rows = rows.groupby("user")["item"].agg(" ".join).reset_index()
                (rows["user"] + " " + rows["item"]).to_csv(data_path, index=False, header=False)
            else:
                rows.to_csv(data_path, index=False, header=data_path.endswith(".csv"))
    expected_metric = "NDCG" if "ranking:" in text else "test RMSE"
    assert expected_metric in run_with_import_guard("run", config, *options, "--engine", engine)


def test_kernel_compilation_causes_no_worker_thread_imports(ratings):
    dates = [f"{1 + row % 28}-Jan-11" for row in range(len(ratings))]
    ratings.assign(user=" " + ratings["user"], time=dates).to_csv("ratings.csv", index=False)
    settings = "data: ratings.csv\nsplit: random\nranking: {repeats: true}"
    # An ensemble refits its members for ranking, and the default members would include `auto`.
    ensemble_params = {"members": ["baseline-als", "svd-sgd"]}
    models = [
        {"name": name, "params": ensemble_params} if name.startswith("ensemble") else name
        for name in FITTED_MODEL_NAMES
    ]
    Path("e.yaml").write_text(f"{settings}\nmodels: {models}")
    run_with_import_guard("run", "e.yaml", NUMBA_CACHE_DIR=str(Path("empty").absolute()))


@needs_cornac
def test_cornac_models_cause_no_worker_thread_imports(ratings):
    names = "MF PMF HPF SKMeans ItemKNN TIFUKNN" + (" VAECF FPMC" if find_spec("torch") else "")
    ratings[:300].to_csv("ratings.csv", index=False)
    models = [f"cornac:{name}" for name in names.split()]
    Path("e.yaml").write_text(f"data: ratings.csv\nsplit: leave-last-out\nmodels: {models}")
    assert "NDCG" in run_with_import_guard("run", "e.yaml")


def test_tune_fit_recommend_and_predict_cause_no_worker_thread_imports(ratings):
    run_with_import_guard(
        "tune", "svd-als1", "--trials", "2", "--data", "ratings.csv", "--metric", "ndcg"
    )
    run_with_import_guard("fit", "ensemble-stack", "--data", "ratings.csv", "-o", "model")
    run_with_import_guard("recommend", "model", "-o", "top.csv")
    run_with_import_guard("predict", "model", "ratings.csv", "-o", "predictions.csv")
