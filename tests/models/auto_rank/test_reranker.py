import numpy as np

from cfbench.models.auto_rank.candidates import Candidates
from cfbench.models.auto_rank.reranker import TrainingExamples, select_reranker


def select_synthetic_reranker(compute_logits):
    """Select a reranker for three signals, the last being noise. Return (selection, hit_rate)."""
    rng = np.random.default_rng(0)
    scores = np.exp(rng.normal(size=(1500, 20, 3))).astype(np.float32)
    logits = compute_logits(*np.log(scores).transpose(2, 0, 1)[:2]) + rng.gumbel(size=(1500, 20))
    items, context_features = np.zeros((1500, 20), np.int32), np.zeros((1500, 20, 1), np.float32)
    candidates = Candidates(
        items, scores, scores / scores.max(axis=1, keepdims=True), context_features
    )
    is_hit = logits == logits.max(axis=1, keepdims=True)
    examples = TrainingExamples(candidates, is_hit, np.ones(1500, int), np.arange(1500))
    selection = select_reranker(examples, 5, 0, lambda signals: signals, lambda signals: [])
    selected_scores = (array[..., selection.signal_indices] for array in candidates[1:3])
    top_indices = selection.reranker.score_candidates(
        Candidates(items, *selected_scores, context_features)
    ).argmax(axis=1)
    return selection, is_hit[np.arange(1500), top_indices].mean()


def test_uninformative_signal_is_dropped():
    selection, hit_rate = select_synthetic_reranker(lambda first, second: 2 * first + second)
    assert selection.signal_indices == [0, 1]
    assert hit_rate > 0.45


def test_network_is_selected_when_signals_interact():
    selection, hit_rate = select_synthetic_reranker(
        lambda first, second: 6 * np.minimum(first, second)
    )
    assert selection.is_network
    assert hit_rate > 0.65
