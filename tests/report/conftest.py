import pytest

import cfbench
from cfbench.testing import make_example_ratings
from tests.report.helpers import MARKUP_LABELS

MODEL_NAMES = ["svd-sgd", "baseline-als", "knn-basic", "baseline-regression", "mode", "slope-one"]


@pytest.fixture(scope="session")
def two_dataset_run(tmp_path_factory):
    """(output_directory, result) of a run on two data sets; `twin` duplicates another model."""
    output_directory = tmp_path_factory.mktemp("two-datasets")
    for seed, name in enumerate("za"):
        make_example_ratings(seed).to_csv(output_directory / f"{name}.csv", index=False)
    duplicate_model = {"name": "baseline-regression", "label": "twin"}
    config = {
        "data": [
            {"path": output_directory / "z.csv", "name": "Z"},
            {"path": output_directory / "a.csv", "name": "A"},
        ],
        "seed": [0, 1],
        "ranking": {"k": [3, 10]},
        "models": ["normal", "baseline-regression", duplicate_model, "mode"],
    }
    return output_directory, cfbench.run(config, out=output_directory)


@pytest.fixture(scope="session")
def results_directory(tmp_path_factory):
    """Results with two data sets, markup in labels, an ensemble, a failed fit and a tuning."""
    output_directory = tmp_path_factory.mktemp("private-directory")
    for seed, name in enumerate(["<b>&$1$_", "second"]):
        make_example_ratings(seed).to_csv(output_directory / f"{name}.csv", index=False)
    models = [
        {"name": name, "label": label}
        for name, label in zip(MODEL_NAMES, MARKUP_LABELS, strict=True)
    ]
    models += ["ensemble-ridge", {"name": "svdpp", "params": {"lr_all": 9}}]
    config = {
        "data": output_directory / "<b>&$1$_.csv",
        "seed": [0, 1],
        "ranking": {},
        "models": models,
    }
    cfbench.run(config, out=output_directory)
    cfbench.run(data=output_directory / "second.csv", models="mode", out=output_directory)
    cfbench.tune("$x$", lambda_grid=True, config=config, out=output_directory)
    return output_directory
