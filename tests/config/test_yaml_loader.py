import json
from pathlib import Path

from cfbench.config.yaml_loader import parse_yaml
from cfbench.experiment.plan import ExperimentPlan
from tests.support import get_only_directory


def test_scalars_are_converted_by_field_type(cli, ratings):
    ratings.rename(columns={"user": "007"}).to_csv("ratings.csv", index=False)
    cli.run(
        """
data: {path: ratings.csv, columns: {user: 007}, scale: null}
models:
  - {name: baseline-regression, label: no, params: {reg: 1e-3}}
  - {name: knn-basic, label: 1.10, params: &knn {k: 010, sim_options: {user_based: no}}}
  - {name: knn-means, label: null, params: {<<: *knn, k: 3}}
  - {name: svd-sgd, params: {lr_bu: null}, tune: ~}
"""
    )
    first, second, third, fourth = json.loads((get_only_directory() / "run.json").read_text())[
        "models"
    ]
    assert (first["label"], first["params"]["reg"]) == ("no", 0.001)
    assert (second["label"], second["params"]["k"]) == ("1.10", 10)
    assert (third["label"], third["params"]["k"]) == ("null", 3)
    assert third["params"]["sim_options"]["user_based"] is False
    assert fourth["params"]["lr_bu"] is None


def test_alias_resolves_to_the_latest_anchor():
    assert parse_yaml("[&a 1, *a, &a 2, *a]", "text") == ["1", "1", "2", "2"]


def test_bom_utf16_and_crlf_are_supported():
    for encoding in ("utf-8-sig", "utf-16"):
        Path("e.yaml").write_bytes("data: é.csv\r\nmodels:\r\n  - mode\r\n".encode(encoding))
        assert ExperimentPlan.from_config("e.yaml").experiment.data[0].path.name == "é.csv"
