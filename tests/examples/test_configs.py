"""The example experiment files."""

import pytest

from cfbench.experiment.plan import ExperimentPlan
from tests.support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_every_example_config_is_valid(path):
    for plan in ExperimentPlan.from_config(path).get_dataset_plans():
        assert plan.validate_models()
