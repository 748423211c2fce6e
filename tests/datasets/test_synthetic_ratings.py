from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import cfbench
from cfbench.datasets.synthetic_ratings import (
    DATASET_SHAPES,
    STAR_COUNTS,
    DatasetShape,
    generate_ratings,
)
from tests.support import ROOT, load_test_dataset


@pytest.mark.parametrize("shape_name", ["champaign", "cleveland", "pittsburgh"])
def test_synthetic_ratings_match_published_counts(cli, shape_name):
    cli("data", "synth", "--like", shape_name, "--seed", 3, "-o", "out.csv")
    dataset, shape = load_test_dataset("out.csv"), DATASET_SHAPES[shape_name]
    counts = (len(dataset), len(dataset.user_ids), len(dataset.item_ids))
    assert counts == (shape.n_ratings, shape.n_users, shape.n_items)
    fractions = np.bincount(dataset.values.astype(int))[1:] / len(dataset)
    np.testing.assert_allclose(fractions, STAR_COUNTS / 20_571, atol=2e-5)


def test_different_seeds_generate_different_ratings():
    assert not np.array_equal(
        *(generate_ratings(DATASET_SHAPES["champaign"], seed)[2] for seed in (0, 1))
    )


def test_model_rmse_correlates_between_synthetic_and_real_data(find_real_data):
    config = ROOT / "configs/champaign.yaml"
    results = [cfbench.run(config, data=data) for data in (None, find_real_data("champaign.csv"))]
    synthetic_rmse, real_rmse = (
        result.leaderboard.set_index("model")["test_rmse"].sort_index() for result in results
    )
    assert spearmanr(synthetic_rmse, real_rmse).statistic > 0.93
    cold_fractions = [
        (result.predictions.query("split == 'test'")["user_count"] == 0).mean()
        for result in results
    ]
    assert cold_fractions[0] == pytest.approx(cold_fractions[1], abs=0.01)


def test_dense_shape_has_exact_counts_and_unique_pairs():
    users, items, _ = generate_ratings(DatasetShape(60_000, 500, 1200, 20, 1.3, 2.0), seed=1)
    assert len(set(zip(users, items, strict=True))) == 60_000
    assert (len(set(users)), len(set(items))) == (500, 1200)
    assert np.bincount(users).min() >= 20


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_synth_overwrites_only_synthetic_files_without_force(cli, name):
    for seed in (1, 2):
        cli("data", "synth", "--seed", seed, "-o", name)
    cli("data", "synth", "-o", "own.csv")
    Path("own.csv").write_text(Path("own.csv").read_text().replace("\nu7,", "\nu07,"))
    assert "--force" in cli.run_refused("data", "synth", "-o", "own.csv")
    cli("data", "synth", "-o", "own.csv", "--force")


def test_synthetic_ratings_are_identical_with_32_bit_longs(monkeypatch):
    shape = DatasetShape(400_000, 100_000, 30_000)
    assert shape.n_users * shape.n_items > 2**31
    expected = generate_ratings(shape, seed=0)

    class WindowsRandomState(np.random.RandomState):
        def permutation(self, values):
            result = super().permutation(values)
            return result.astype(np.int32) if isinstance(values, int) else result

    monkeypatch.setattr(np.random, "RandomState", WindowsRandomState)
    np.testing.assert_array_equal(generate_ratings(shape, seed=0), expected)
