import html
import re
import shutil
from pathlib import Path

import cfbench
from tests.report.helpers import build_report_from, get_labels, get_main_cells

PLUGIN_SOURCE = """
import numpy as np, cfbench, helper
class Flat(cfbench.Model):
    def fit(self, ratings): pass
    def predict(self, pairs): return np.full(len(pairs), helper.LEVEL)
"""


def test_instructions_reproduce_a_run_with_duplicate_file_names_and_a_plugin(
    cli, ratings, monkeypatch
):
    for part, rows in {"train": ratings[200:], "test": ratings[:200]}.items():
        Path("private", part).mkdir(parents=True)
        rows.to_csv(f"private/{part}/ratings.csv", index=False)
    Path("flat.py").write_text(PLUGIN_SOURCE)
    for level in (3.0, 4.0):
        Path("helper.py").write_text(f"LEVEL = {level}")
        cli.run(
            "data: private/train/ratings.csv\nmodels: [{name: 'flat:Flat', label: flat}]\n"
            "split: {kind: predefined, test: private/test/ratings.csv}"
        )
    report = build_report_from()
    assert get_labels(report, 2) == ["flat (code version 2)", "flat (code version 1)"]
    page = cfbench.write_report("results").read_text("utf-8")
    experiment_yaml = html.unescape(re.search("<pre>(.*?)</pre>", page, re.S)[1])
    assert "private" not in experiment_yaml
    for required_path in re.findall(
        r"[\w/]+\.(?:csv|py)", experiment_yaml.partition("It ran with")[0]
    ):
        Path("reader", required_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(
            required_path if required_path.endswith(".py") else f"private/{required_path}",
            f"reader/{required_path}",
        )
    monkeypatch.chdir("reader")
    assert Path("helper.py").exists()
    Path("experiment.yaml").write_text(experiment_yaml, "utf-8")
    assert next(iter(get_main_cells(report).values())).text in cli("run", "experiment.yaml").out
