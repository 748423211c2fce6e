"""Loading plug-ins from an entry point, a file, Surprise or `register`."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cfbench
from cfbench.testing import ModelChecks
from tests.needs_surprise import needs_surprise
from tests.support import CFBENCH_COMMAND, ROOT, get_only_directory


def read_documented_plugin():
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    return re.search(r"```python\n(.*?)```", page, re.S)[1]


def run_subprocess(*arguments, status=0, **options):
    completed = subprocess.run(
        [*CFBENCH_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert completed.returncode == status, completed.stderr
    return completed.stdout + completed.stderr


class TestDocumentedPlugin(ModelChecks):
    model = "item_mean:ItemMean"

    @pytest.fixture(autouse=True)
    def _write_plugin_file(self):
        Path("item_mean.py").write_text(read_documented_plugin(), "utf-8")


@needs_surprise
class TestSurprisePlugin(ModelChecks):
    model = "surprise:KNNWithMeans"
    params = {"k": "5"}


def test_entry_point_plugin_works_in_every_command(ratings):
    metadata = Path("site/external-1.0.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: external\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[cfbench.models]\nitem-mean = external:ItemMean\n")
    Path("site/external.py").write_text(read_documented_plugin(), "utf-8")
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [item-mean]")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(["site", str(ROOT)])}
    for arguments in [
        ["models"],
        ["run", "e.yaml"],
        ["tune", "item-mean", "--config", "e.yaml", "--lambda-grid"],
        ["report", "results"],
        ["fit", "item-mean", "--config", "e.yaml", "-o", "model"],
        ["recommend", "model", "--user", "0"],
    ]:
        assert "item-mean" in run_subprocess(*arguments, env=environment)
    assert "not registered" in run_subprocess("recommend", "model", status=2)


def test_plugin_is_loaded_from_the_experiment_directory(ratings):
    Path("lab").mkdir()
    Path("lab/mine.py").write_text(read_documented_plugin(), "utf-8")
    Path("lab/e.yaml").write_text(
        "data: ../ratings.csv\nmodels: [{name: 'mine:ItemMean', label: m}]"
    )
    run_subprocess("tune", "m", "--config", "lab/e.yaml", "--param", "damping=1,5")
    best_config = get_only_directory() / "best.yaml"
    run_subprocess("run", best_config)
    stored_path = best_config.parent / "plugin-source/mine.py"
    stored_path.write_text(read_documented_plugin() + "# edited\n", "utf-8")
    run_subprocess("run", best_config)
    assert len(list(Path("results").glob("ratings-*"))) == 2


@pytest.mark.parametrize(
    ("params", "expected"),
    [({"kk": 1}, "Did you mean 'k'"), ({"sim_options": {"nam": "x"}}, "Did you mean 'name'")],
)
@needs_surprise
def test_surprise_plugin_rejects_unknown_params(ratings, params, expected):
    with pytest.raises(cfbench.InputError, match=expected):
        cfbench.run({"models": {"name": "surprise:KNNWithZScore", "params": params}}, data=ratings)


@needs_surprise
def test_surprise_plugin_tunes_like_the_built_in_model(ratings):
    grid = {"k": ["3", "9"], "sim_options.user_based": ["false"]}
    plugin, built_in = (
        cfbench.tune(name, grid=grid, data=ratings) for name in ("surprise:KNNBasic", "knn-basic")
    )
    assert plugin.best_params == built_in.best_params
    np.testing.assert_allclose(plugin.trials["rmse_mean"], built_in.trials["rmse_mean"])
