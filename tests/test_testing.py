"""Check that ModelChecks fails for faulty plug-ins and passes for correct ones."""

import subprocess
import sys
import unittest

import numpy as np
import pytest

import cfbench
from cfbench.testing import ModelChecks


class CooccurrenceRanker(cfbench.Ranker[cfbench.Parameters]):
    min_rating = -np.inf

    def fit(self, ratings):
        matrix = ratings.histories.matrix(ratings.n_items).copy()
        matrix.data = (matrix.data >= self.min_rating).astype(float)
        self.counts = (matrix.T @ matrix).toarray()

    def scores(self, queries):
        interactions = queries.histories.matrix(len(self.counts)).copy()
        interactions.data = np.ones(interactions.nnz)
        return interactions @ self.counts


class ScaleDependentRanker(CooccurrenceRanker):
    min_rating = 2


class LeakingRanker(CooccurrenceRanker):
    def fit(self, ratings):
        super().fit(ratings)
        n_items_with_test = len(self.validation._protocol.dataset.item_ids)
        self.counts += np.random.default_rng(n_items_with_test).random(self.counts.shape)


@pytest.mark.parametrize(
    ("faulty_ranker", "check"),
    [
        (ScaleDependentRanker, ModelChecks.test_accuracy_is_stable_across_rating_scales),
        (LeakingRanker, ModelChecks.test_predictions_do_not_leak_test_ratings),
    ],
)
def test_check_passes_for_correct_ranker_and_fails_for_faulty_ranker(faulty_ranker, check):
    checks = ModelChecks()
    checks.model = "checked"
    cfbench.register("checked", CooccurrenceRanker)
    check(checks)
    cfbench.register("checked", faulty_ranker)
    with pytest.raises(AssertionError):
        check(checks)


def test_inapplicable_check_is_skipped():
    checks = ModelChecks()
    checks.model = "mode"
    with pytest.raises(unittest.SkipTest, match="fit_epochs"):
        checks.test_incremental_epochs_match_separate_fits()


def test_checks_can_be_imported_without_pytest():
    program = "import sys; sys.modules['pytest'] = None; import cfbench.testing"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
