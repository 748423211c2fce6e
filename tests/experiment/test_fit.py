import tempfile
from unittest.mock import Mock

import pytest

import cfbench
from cfbench.execution.executor import open_executor


def test_parameter_that_conflicts_with_the_tuning_grid_is_rejected(ratings):
    config = {"models": [{"name": "baseline-regression", "tune": {"grid": {"reg": [1, 2]}}}]}
    with pytest.raises(cfbench.InputError, match=r"reg is set in `params`.*tune\.grid"):
        cfbench.fit("baseline-regression", data=ratings, config=config, params={"reg": 9})


@pytest.mark.parametrize(
    ("tune", "expected_call_count"),
    [(False, 0), ({"grid": {"reg": [1, 2]}}, 1)],
    ids=["untuned", "tuned"],
)
def test_executor_and_temporary_directory_are_opened_only_for_tuning(
    ratings, monkeypatch, tune, expected_call_count
):
    executor_spy, mkdtemp_spy = Mock(wraps=open_executor), Mock(wraps=tempfile.mkdtemp)
    monkeypatch.setattr("cfbench.experiment.fit.open_executor", executor_spy)
    monkeypatch.setattr(tempfile, "mkdtemp", mkdtemp_spy)
    config = {"models": [{"name": "baseline-regression", "tune": tune}]}
    model = cfbench.fit("baseline-regression", data=ratings, config=config)
    assert len(model.top(ratings["user"][0], 3)) == 3
    assert executor_spy.call_count == expected_call_count
    assert mkdtemp_spy.call_count == expected_call_count
