"""Run the common checks on every built-in model that can be fitted."""

import pytest

from cfbench.testing import ModelChecks
from tests.support import FITTED_MODEL_NAMES

FAST_PARAMS = {"bayesian-mf": {"n_sweeps": 30}}


class TestEveryModel(ModelChecks):
    @pytest.fixture(autouse=True, params=FITTED_MODEL_NAMES)
    def _configure_model(self, request, short_auto_fit):
        self.model, self.params = request.param, FAST_PARAMS.get(request.param, {})
        self.ranking = {"repeats": self.model == "repeat"}
        if self.model == "nmf-biased":
            # In the study's definition, an unknown id has zero factors, while those of known ids
            # increase the prediction. The published scores depend on this bias.
            self.unknown_user_tolerance = 0.6
