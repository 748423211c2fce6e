import numpy as np
import pytest

from cfbench.models.auto_rank.model_selection import SIMILARITY_FEATURE_MEMBERS
from cfbench.models.auto_rank.similarity_features import compute_similarity_features
from tests.models.auto_rank.support import fit_with_validation


@pytest.mark.parametrize("name", SIMILARITY_FEATURE_MEMBERS)
def test_similarity_features_match_dense_reference(split, name):
    member, train = fit_with_validation(split, name), split.train
    queries = train.build_queries(np.array([0, 1, 2, -1], np.int32))
    candidates = np.array([np.arange(row, row + 150) for row in range(4)], np.int32)
    if name == "rp3beta":
        terms = member.weights.to_scipy(member.weights.values**2, train.n_items).toarray()
    else:
        terms = (0.5 + member.item_factors @ member.item_factors.T / 2) ** 16
    sums, max_fractions = compute_similarity_features(member, queries, candidates)
    for row, items in enumerate(candidates):
        history_terms = terms[queries.histories.select_users(np.array([row])).items][:, items]
        np.testing.assert_allclose(sums[row], history_terms.sum(axis=0), rtol=1e-3, atol=1e-12)
        max_terms = history_terms.max(axis=0, initial=0)
        np.testing.assert_allclose(max_fractions[row] * sums[row], max_terms, rtol=1e-3, atol=1e-12)
    assert sums[:3].any(axis=1).all()
