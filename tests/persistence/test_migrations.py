"""Model files of every released format load and reproduce their recorded outputs."""

from pathlib import Path

import pandas as pd
import pytest

import cfbench
from tests.support import FITTED_MODEL_NAMES

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
FORMATS_1_AND_2 = [FORMAT_1, FORMAT_1.with_name("format-2")]
FAMILY_MODELS = [
    path for directory in FORMATS_1_AND_2 for path in sorted(directory.glob("families/*.model"))
]
FORMAT_3 = FORMAT_1.with_name("format-3")
FORMAT_3_MODELS = sorted(FORMAT_3.glob("models/*.model"))


@pytest.mark.parametrize("name", ["ensemble-stack", "ensemble-forest", "ensemble-ridge"])
def test_format_1_ensemble_reproduces_recorded_predictions(name):
    """The stack has every other type of model as a member."""
    expected = pd.read_csv(FORMAT_1 / "predictions.csv", dtype={"user": str, "item": str})
    predicted = cfbench.load(FORMAT_1 / f"{name}.model").predict(expected)["prediction"]
    assert predicted.tolist() == pytest.approx(expected[name].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    "path", FAMILY_MODELS, ids=lambda path: f"{path.parents[1].name}-{path.stem}"
)
def test_format_1_and_2_models_reproduce_recorded_outputs(path):
    """Check the released file, and a copy that is saved in the current format."""
    pairs, expected = (
        pd.read_csv(path.with_name(f"{name}.csv"), dtype={"user": str, "item": str})
        for name in ("predictions", "recommendations")
    )
    expected = expected[expected["model"] == path.stem]
    cfbench.load(path).save("resaved.model")
    for model in map(cfbench.load, [path, "resaved.model"]):
        predicted = model.predict(pairs[["user", "item", "time"]])["prediction"]
        assert predicted.tolist() == pytest.approx(pairs[path.stem].tolist(), abs=1e-5)
        history = path.with_name("history.csv")
        actual = model.recommend(
            expected["user"].unique(), n=2, history=history if history.exists() else None
        )
        assert actual["item"].tolist() == expected["item"].tolist()
        assert actual["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-5)


def test_format_3_fixtures_cover_every_model_and_reranker_type():
    assert {path.stem for path in FORMAT_3_MODELS} >= set(FITTED_MODEL_NAMES)
    network, linear, fixed = (
        cfbench.load(FORMAT_3 / f"models/auto-rank{suffix}.model")
        for suffix in ("-network", "", "-fixed-weights")
    )
    assert network.repeats
    assert (
        len(network.model.reranker.output_weights) > len(linear.model.reranker.output_weights) == 2
    )
    assert fixed.model.reranker is None


@pytest.mark.parametrize("path", FORMAT_3_MODELS, ids=lambda path: path.stem)
def test_format_3_model_reproduces_recorded_outputs(path):
    """Check the released file, and a copy that is saved in the current format."""
    outputs = pd.read_csv(path.with_name("outputs.csv")).query("model == @path.stem")
    recorded = dict(iter(outputs.groupby("call")))
    history = recorded.pop("history-input", outputs)[["user", "item", "score"]]
    calls = {
        "recommend": lambda model, rows: model.recommend(rows["user"].unique(), n=3),
        "history": lambda model, rows: model.recommend(n=3, history=history),
        "predict": lambda model, rows: model.predict(rows[["user", "item"]]),
        "similar": lambda model, rows: model.similar(rows["user"].unique(), n=3),
    }
    cfbench.load(path).save("resaved.model")
    for model in map(cfbench.load, [path, "resaved.model"]):
        for call, expected in recorded.items():
            actual = calls[call](model, expected)
            items = actual["similar" if call == "similar" else "item"]
            scores = actual["prediction" if call == "predict" else "score"]
            assert items.tolist() == expected["item"].tolist(), call
            assert scores.tolist() == pytest.approx(expected["score"].tolist(), rel=1e-4, abs=1e-5)
