from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.splitting.event_log import write_event_log
from tests.support import IMPLICIT, get_only_directory


@pytest.fixture
def log():
    return write_event_log()


def test_n_factors_above_available_memory_is_rejected(cli, ratings, monkeypatch):
    monkeypatch.setattr("cfbench.experiment.plan.get_available_memory", lambda: 10**8)
    entry = "{name: svd-sgd, params: {n_factors: 99999}}"
    for models in [entry, "{name: nmf, tune: {grid: {n_factors: [2, 99999]}}}"]:
        assert "Lower n_factors" in cli.run(f"models: [{models}]", status=2).err
    assert not Path("results").exists()


def test_unknown_ranking_event_type_is_rejected(cli, log):
    log.assign(event=["view", "buy"] * 600).to_csv("log.csv", index=False)
    data = "data: {path: log.csv, feedback: implicit, events: {view: 1, buy: 3}}"
    Path("e.yaml").write_text(f"{data}\nranking: {{events: buys}}\nmodels: popular")
    assert "Did you mean 'buy'" in cli.run_refused("run", "e.yaml")


def test_ranking_without_relevant_test_rows_is_rejected(cli, ratings):
    Path("e.yaml").write_text("data: ratings.csv\nranking: {relevant: 6}\nmodels: popular")
    assert "no user has a test row of at least 6" in cli.run_refused("run", "e.yaml")


class TestDegenerateEvaluations:
    @pytest.mark.parametrize(
        ("columns", "models", "expected"),
        [
            (["user"], "ease", "test users is in train"),
            (["item"], "ease", "no relevant test item is in train"),
            (["user", "item"], "baseline-als", "no test row has a user or an item"),
        ],
    )
    def test_test_file_with_only_unknown_ids_is_rejected(
        self, cli, ratings, columns, models, expected
    ):
        ratings.assign(**{name: "x" + ratings[name] for name in columns}).to_csv("test.csv")
        experiment = f"split: {{kind: predefined, test: test.csv}}\nmodels: {models}"
        assert expected in cli.run(experiment, status=2).err

    def test_short_sessions_require_per_event_queries_or_leave_last_out(self, cli):
        sessions, steps = np.divmod(np.arange(600), 3)
        times = 1_714_521_600 + 18_001 * sessions + 60 * steps
        log = pd.DataFrame({"user": sessions, "item": (7 * sessions + steps) % 20, "time": times})
        log.to_csv("log.csv", index=False)
        experiment = "data: {path: log.csv, feedback: implicit}\nmodels: markov\n"
        assert "ranking.queries: per-event" in cli.run(experiment, status=2).err
        cli("init", "log.csv", "--feedback", "implicit")
        assert "queries: per-event" in Path("configs/log.yaml").read_text()
        scores = cfbench.run("configs/log.yaml", models="markov").ranking.set_index("model")
        assert set(scores["warm_hit_rate"]["markov"]) == {1}
        cli.run(f"{experiment}split: {{kind: leave-last-out}}")
        model = cfbench.fit("auto-rank", data=log, reading=IMPLICIT)
        assert model.top(None, 1, ["3", "4"])[0][0] == "5"

    def test_ranker_with_only_fallback_lists_fails(self, cli, ratings):
        ratings.drop(columns="time").to_csv("ratings.csv", index=False)
        error = cli.run("models: [ease, markov, repeat]", status=1).err
        assert error.count("every list is the fallback") == 2
        assert "It needs times" in error
        assert set(pd.read_csv(get_only_directory() / "ranking.csv")["model"]) == {
            "ease",
            "popular",
        }

    def test_ials_fits_small_data_and_reports_reg_that_zeroes_its_factors(self, cli):
        rows = [
            f"{group}{user},{group}{item}" for group in "ab" for user in "1234" for item in "xy"
        ]
        Path("small.csv").write_text("\n".join(["user,item", "ann,ax", *rows]))
        command = ("fit", "ials", "--data", "small.csv", "--feedback", "implicit", "-o", "model")
        assert (
            "reg = 30 has shrunk the factors to zero"
            in cli(*command, "--param", "reg=30", status=1).err
        )
        assert not Path("model").exists()
        cli(*command)
        assert cfbench.load("model").top("ann", 1)[0][0] == "ay"
