"""Chunked processing and subsampling of large data sets."""

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench._arrays import CHUNK_SIZE
from cfbench.execution import fit_predict
from cfbench.experiment import predictions_writer

MEMBERS = ["baseline-mean", "baseline-als"]


@pytest.fixture(scope="module")
def large_ratings():
    """Ratings whose cv part exceeds CHUNK_SIZE rows."""
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(4_000_000, 7 * CHUNK_SIZE, replace=False), 200)
    ratings = np.clip(users % 3 + items % 2 + rng.integers(1, 4, len(users)), 1, 5)
    return pd.DataFrame({"user": users, "item": items, "rating": ratings})


def test_chunked_metrics_and_ensemble_match_the_predictions_file(large_ratings, monkeypatch):
    monkeypatch.setattr(predictions_writer, "_ROWS_PER_CHUNK", 50_000)
    result = cfbench.run(
        {"models": [*MEMBERS, "ensemble-weighted"]}, data=large_ratings, out="results"
    )
    rows = pd.read_parquet(result.folders[0] / "predictions.parquet")
    merged = rows.astype({"user": int, "item": int}).merge(large_ratings, on=["user", "item"])
    assert merged["rating_x"].tolist() == merged["rating_y"].tolist() == rows["rating"].tolist()
    cv, scores = rows.query("split == 'cv'"), result.metrics.set_index(["model", "split"])
    weights = cv["rating"].var(ddof=0) - cv[MEMBERS].sub(cv["rating"], axis=0).pow(2).mean()
    np.testing.assert_allclose(rows["ensemble-weighted"], rows[MEMBERS] @ weights / weights.sum())
    for part, part_rows in rows.groupby("split"):
        errors = part_rows["baseline-als"] - part_rows["rating"]
        mse = errors.pow(2).mean()
        expected = [
            len(part_rows),
            mse**0.5,
            errors.abs().mean(),
            1 - mse / part_rows["rating"].var(ddof=0),
        ]
        actual = scores.loc[("baseline-als", part), ["n", "rmse", "mae", "r2"]].tolist()
        assert actual == pytest.approx(expected, rel=1e-12)
        confusion = pd.read_csv(
            result.folders[0] / f"confusion/baseline-als-{part}.csv", index_col=0
        )
        assert (
            confusion.sum(axis=1).tolist()
            == part_rows["rating"].value_counts().sort_index().tolist()
        )


def test_ensemble_fitted_on_subsampled_cv_rows_has_similar_rmse(large_ratings, monkeypatch):
    experiment = {
        "models": [
            "normal",
            "baseline-als",
            {"name": "ensemble-ridge", "params": {"members": ["normal", "baseline-als"]}},
        ]
    }
    full_metrics = cfbench.run(experiment, data=large_ratings, out="full").metrics
    monkeypatch.setattr(fit_predict, "MAX_ENSEMBLE_FIT_ROWS", 50_000)
    subsampled_metrics = cfbench.run(experiment, data=large_ratings, out="subsampled").metrics
    assert 0 < (full_metrics["rmse"] - subsampled_metrics["rmse"]).abs().max() < 1e-3
