"""Console output and logging."""

import logging
import os
import subprocess

import cfbench
from tests.support import CFBENCH_COMMAND


def test_redirected_output_is_utf8_under_a_legacy_code_page(ratings):
    ratings.assign(item="商品é" + ratings["item"]).to_csv("評価.csv", index=False)
    cfbench.fit("popular", data="評価.csv", save_to="模型")
    completed = subprocess.run(
        [*CFBENCH_COMMAND, "recommend", "模型", "--user", "0"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert "商品é".encode() in completed.stdout
    assert "模型".encode() in completed.stderr


def test_api_logs_messages_and_prints_nothing(ratings, caplog, capfd):
    with caplog.at_level(logging.INFO, logger="cfbench"):
        cfbench.run(data=ratings, models="mode")
        run_messages = caplog.messages
        model = cfbench.fit("baseline-als", data=ratings)
        caplog.clear()
        model.recommend(history=[("ada", "1", 5), ("ada", "unknown item", 4)])
    assert any(f"{len(ratings):,} ratings" in message for message in run_messages)
    expected = ("cfbench", logging.INFO, "1 of the history's 2 rows have an unknown item")
    assert expected in caplog.record_tuples
    assert capfd.readouterr() == ("", "")
