from pathlib import Path

import numpy as np
import pytest

import cfbench
from tests.support import IMPLICIT, generate_orders


@pytest.fixture
def orders():
    frame = generate_orders()
    frame.to_csv("orders.csv", index=False)
    return frame


class TestDefaultSplit:
    def test_event_log_default_matches_the_split_written_by_init(self, cli, orders):
        cli("init", "orders.csv", "--feedback", "implicit")
        expected = cfbench.run("configs/orders.yaml", models="popular").runs[0].experiment["split"]
        config = {"data": {"path": "orders.csv", **IMPLICIT}, "models": "markov"}
        assert cfbench.run(config).runs[0].experiment["split"] == expected
        tuning = cfbench.tune("markov", config=config, trials=2).tuning
        assert tuning.experiment["split"] == {**expected, "fold": 0}
        assert len(cfbench.write_splits(config, out="splits")) == expected["folds"]

    def test_explicit_random_split_is_preserved(self, orders):
        config = {"data": IMPLICIT, "split": "random", "models": "markov"}
        assert cfbench.run(config, data=orders).runs[0].experiment["split"]["kind"] == "random"

    def test_fit_on_sequences_depends_on_history_order(self):
        starts = np.random.default_rng(0).integers(60, size=400)
        lines = (
            f"u{u} " + " ".join(map(str, (s + np.arange(7)) % 60)) for u, s in enumerate(starts)
        )
        Path("s.txt").write_text("\n".join(lines))
        config = {"data": {"path": "s.txt", "layout": "sequences"}, "models": "auto-rank"}
        model = cfbench.fit("auto-rank", config=config)
        assert model.top(None, 1, ["40", "10"])[0][0] == "11"
        assert model.top(None, 1, ["10", "40"])[0][0] == "41"

    @pytest.mark.parametrize("name", ["markov", "recurrent", "repeat", "trending"])
    def test_temporal_model_on_ratings_requires_an_explicit_split(self, cli, ratings, name):
        assert "learn from the future" in cli.run(f"models: [ease, {name}]", status=2).err
        assert "learn from the future" in cli.run_refused("tune", name, "--data", "ratings.csv")

    def test_half_life_without_timestamps_is_rejected(self, ratings):
        with pytest.raises(cfbench.InputError, match="`half_life` needs times"):
            cfbench.fit("ease", data=ratings.drop(columns="time"), params={"half_life": 1})

    def test_repeats_with_a_random_split_adds_a_footnote(self, cli, ratings):
        assert "No hit is a repeat" in cli.run("ranking: {repeats: true}\nmodels: ease").out

    def test_per_user_fraction_that_rounds_to_zero_is_rejected(self, cli, orders):
        orders.drop_duplicates(["user", "item"]).groupby("user").head(3).to_csv("three.csv")
        experiment = (
            "data: {path: three.csv, feedback: implicit}\nmodels: popular\n"
            "split: {kind: per-user, train: 0.9, test: 0.1}"
        )
        assert "10% of each user's 3 rows or fewer rounds to 0" in cli.run(experiment, status=2).err
