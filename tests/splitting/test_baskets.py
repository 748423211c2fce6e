import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.support import DAY, IMPLICIT, generate_orders


@pytest.fixture
def orders():
    frame = generate_orders()
    frame.to_csv("orders.csv", index=False)
    return frame


class TestBaskets:
    @pytest.mark.parametrize(
        "split", [{"kind": "leave-last-out", "cv": True}, {"kind": "temporal"}], ids=str
    )
    def test_chronological_splits_keep_baskets_intact(self, orders, split):
        weekly_orders = orders.assign(time=orders["time"] // (7 * DAY) * 7 * DAY)
        config = {"data": IMPLICIT, "split": split, "ranking": {"repeats": True}, "models": "ease"}
        test_sets = []
        for rows in (weekly_orders, weekly_orders[::-1]):
            [directory] = cfbench.write_splits(config, data=rows, out="splits")
            parts = [pd.read_csv(directory / f"{name}.csv") for name in ("train", "cv", "test")]
            baskets = [set(zip(part["user"], part["time"], strict=True)) for part in parts]
            assert sum(map(len, baskets)) == len(set.union(*baskets))
            test_sets.append(set(zip(parts[2]["user"], parts[2]["item"], strict=True)))
        assert test_sets[0] == test_sets[1]

    def test_validation_holds_out_whole_baskets(self, orders):
        class BasketSpy(cfbench.Ranker[cfbench.Parameters]):
            is_personal = False

            def fit(self, ratings):
                self.item_count, split = ratings.n_items, next(self.validation.splits())
                pairs = split.pairs
                BasketSpy.baskets = [
                    set(zip(pairs.users[rows], pairs.times[rows], strict=True))
                    for rows in (split.part_slices["train"], split.test)
                ]

            def scores(self, queries):
                return np.ones((len(queries), self.item_count))

        cfbench.register("spy", BasketSpy)
        config = {"data": IMPLICIT, "split": "leave-last-out", "models": "spy"}
        cfbench.fit("spy", config=config, data=orders)
        train, held_out = BasketSpy.baskets
        assert held_out
        assert not train & held_out

    def test_single_basket_users_are_rejected_with_a_ties_hint(self, cli, orders):
        orders.assign(time=orders.groupby("user")["time"].transform("min")).to_csv("one.csv")
        experiment = "data: {path: one.csv, feedback: implicit}\nmodels: popular\nsplit: "
        assert "ties: file-order" in cli.run(f"{experiment}leave-last-out", status=2).err
        cli.run(f"{experiment}{{kind: leave-last-out, ties: file-order}}")
