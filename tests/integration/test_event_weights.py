from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.support import IMPLICIT, generate_orders

WEIGHTED_RANKERS = [
    "popular", "trending", "repeat", "markov", "recurrent", "ease", "ials", "rp3beta", "item-knn",
    "user-knn", "bpr", "graph-filter", "softmax-mf",
]  # fmt: skip
SPLIT = {"kind": "temporal", "period": "28d"}


@pytest.fixture
def orders():
    frame = generate_orders()
    frame.to_csv("orders.csv", index=False)
    return frame


class TestEventWeights:
    @pytest.fixture
    def log(self, orders):
        event_types = np.random.default_rng(0).choice(
            ["view", "purchase"], len(orders), p=[0.7, 0.3]
        )
        orders.assign(event=event_types).to_csv("log.csv", index=False)

    def recommend_items(self, view, purchase, models=WEIGHTED_RANKERS):
        data = {"path": "log.csv", **IMPLICIT, "events": {"view": view, "purchase": purchase}}
        config = {"data": data, "split": SPLIT, "ranking": {"repeats": True}, "models": models}
        return cfbench.run(config).lists.groupby("model")["item"].agg(list)

    def test_weights_affect_every_ranker_and_are_scale_invariant(self, log):
        lists, rescaled, reversed_lists = (
            self.recommend_items(*weights) for weights in [(1, 10), (0.125, 1.25), (10, 1)]
        )
        assert sorted(lists.index) == sorted(WEIGHTED_RANKERS)
        assert (lists != reversed_lists).all()
        assert (lists == rescaled).all()

    def test_values_ones_ignores_weights(self, log):
        models = [{"name": "ease", "params": {"values": "ones"}}]
        first, second = (self.recommend_items(*w, models)["ease"][:10] for w in [(1, 10), (10, 1)])
        assert first == second

    def test_event_type_with_higher_weight_ranks_first(self):
        rows = [(user, "viewed", "view") for user in "abc"] + [(u, "sold", "buy") for u in "de"]
        log = pd.DataFrame(rows, columns=["user", "item", "event"])
        reading = {**IMPLICIT, "events": {"view": 1, "buy": 10}}
        assert cfbench.fit("popular", data=log, reading=reading).top(None)[0][0] == "sold"

    def test_init_targets_the_event_type_with_the_highest_weight(self, cli, log):
        cli("init", "log.csv", "--events", "view=1,purchase=10")
        result = cfbench.run("configs/log.yaml", models="popular")
        assert result.runs[0].experiment["ranking"]["events"] == ["purchase"]

    def test_init_ignores_an_event_type_absent_from_the_data(self, cli, log):
        cli("init", "log.csv", "--events", "view=1,purchase=10,subscribe=50")
        assert 'events: ["purchase"]' in Path("configs/log.yaml").read_text()

    def test_init_uses_leave_last_out_when_target_events_end_early(self, cli, orders):
        is_early = orders["time"] < orders["time"].quantile(0.7)
        orders.assign(event=np.where(is_early, "purchase", "view")).to_csv("log.csv")
        assert "leave-last-out" in cli("init", "log.csv", "--events", "view=1,purchase=10").err

    def test_resume_distinguishes_frames_that_differ_only_in_event_types(self, orders):
        data = {**IMPLICIT, "events": {"view": 1, "purchase": 1}}
        config = {"data": data, "ranking": {"events": "purchase"}, "models": "popular"}
        for event_types in (["view", "purchase"], ["purchase", "view"]):
            log = orders.assign(event=np.resize(event_types, len(orders)))
            resumed = cfbench.run(config, data=log, out="results", resume=True)
            assert resumed.ranking.equals(cfbench.run(config, data=log).ranking)
