import pandas as pd
import pytest


def test_order_log_has_repeat_purchases_baskets_and_sorted_timestamps(cli):
    for _ in range(2):  # The second run overwrites the output of the first without --force.
        cli("data", "synth", "--like", "shop", "-o", "shop.csv")
    log = pd.read_csv("shop.csv")
    assert (len(log), log["user_id"].nunique()) == (60_000, 3000)
    assert log["time"].is_monotonic_increasing
    assert 0.2 < log.duplicated(["user_id", "item_id"]).mean() < 0.4
    assert log.groupby(["user_id", "time"]).size().mean() == pytest.approx(3, abs=0.01)
