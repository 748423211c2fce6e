"""The first stage of `auto-rank`: generating candidates and their features from member scores."""

from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cfbench._arrays import Array, Float32Array, IndexArray, IntArray
from cfbench._compute.jit import jit_kernel
from cfbench.data.histories import Histories, Queries
from cfbench.data.interactions import Ratings
from cfbench.models.auto_rank.confidence import ConfidenceScaler
from cfbench.models.auto_rank.similarity_features import compute_similarity_features
from cfbench.models.base import Ranker
from cfbench.models.rankers.base import SECONDS_PER_DAY
from cfbench.models.rankers.optimizer import apply_softmax
from cfbench.models.rankers.softmax_mf import SoftmaxMf
from cfbench.retrieval.top_k import allocate_top_k, select_top_k_dense

_MIN_BASKET_WEIGHT = 0.01  # A decayed history omits the baskets whose weight is below this.
_GOOD_TURING_PRIOR = 2000  # Pseudo-interactions, which stabilise the ratios of rare item counts.

# The columns of `compute_item_statistics`, and those of `_compute_user_statistics`.
_ITEM_STATISTIC_NAMES = (
    "relative_count",
    "good_turing_ratio",
    "relevant_rate",
    "repeat_rate",
    "age_days",
    "last_basket_rate",
    "mean_recency",
)
_USER_STATISTIC_NAMES = ("n_distinct_items", "events_per_item", "n_baskets")
N_ITEM_STATISTICS = len(_ITEM_STATISTIC_NAMES)
CONTEXT_FEATURE_NAMES = _ITEM_STATISTIC_NAMES + _USER_STATISTIC_NAMES
TEMPORAL_FEATURE_INDICES = [
    CONTEXT_FEATURE_NAMES.index(name)
    for name in ("age_days", "last_basket_rate", "mean_recency", "n_baskets")
]


class Signal(NamedTuple):
    """One input of the reranker: a member's scores for one weighting of the history.

    Attributes:
        name: The member's model name.
        model: The fitted member. If it has `values: raw`, it takes scaled confidences as input.
        decay: An event's weight multiplier per later basket. 1 uses the whole history, and 0 only
            the last basket.
        is_similarity_feature: Whether `compute_similarity_features` replaces the member's scores.
    """

    name: str
    model: Ranker[Any]
    decay: float = 1.0
    is_similarity_feature: bool = False

    @property
    def uses_times(self) -> bool:
        return self.model.tags.uses_times or self.decay < 1


class Candidates(NamedTuple):
    """The candidate items of some queries, with their features.

    Attributes:
        items: Shape (n_queries, n_candidates), padded with NO_ITEM if too few items are allowed.
        scores: Shape (n_queries, n_candidates, n_signals).
        relative_scores: `scores` divided by the signal's maximum for the query. For a similarity
            feature, the fraction of the score that the nearest history item contributes.
        context_features: Shape (n_queries, n_candidates, len(CONTEXT_FEATURE_NAMES)).
    """

    items: IndexArray
    scores: Float32Array
    relative_scores: Float32Array
    context_features: Float32Array


@dataclass(frozen=True, eq=False)
class CandidateGenerator:
    """Selects candidates by the votes of members that were fitted on the same training data.

    Attributes:
        signals: The members' signals. The first is popularity.
        item_statistics: The result of `compute_item_statistics`.
        confidence_scaler: Converts ratings or weights for the members that have `values: raw`.
        is_temporal: Whether the task is to predict the events that follow a history in time.
        allows_repeats: Whether validation lists could contain the items of their histories.
        n_candidates: The number of items per query that the reranker scores.
    """

    signals: Sequence[Signal]
    item_statistics: Float32Array
    confidence_scaler: ConfidenceScaler
    is_temporal: bool
    allows_repeats: bool
    n_candidates: int

    def build_signal_queries(self, queries: Queries) -> list[Queries]:
        """Return `queries` as transformed for each signal. Equal transforms are computed once."""

        @cache
        def build_queries(uses_confidences: bool, decay: float) -> Queries:
            scaler = self.confidence_scaler if uses_confidences else None
            return transform_queries(queries, scaler, self.is_temporal, decay)

        return [build_queries(uses_confidence_weights(s.model), s.decay) for s in self.signals]

    def generate_candidates(self, queries: Queries) -> tuple[Candidates, Float32Array]:
        """Return the allowed items with the most votes, and the votes of all items.

        A signal's vote is its score divided by its maximum for the query. Votes are averaged over
        the signals with the same name, and then over the names. A query's filters restrict its
        candidates, but change no item's votes or features.
        """
        signal_queries = self.build_signal_queries(queries)
        n_items = len(self.item_statistics)
        votes = np.zeros((len(queries), n_items), np.float32)
        signal_counts = Counter(s.name for s in self.signals if not s.is_similarity_feature)
        seen = replace(queries, repeats=self.allows_repeats, seen_items=None).excluded_items
        buffer = np.empty(len(seen.others), np.float32)
        scores_by_signal = {}
        for index, signal in enumerate(self.signals):
            if not signal.is_similarity_feature:
                item_scores = compute_dense_scores(signal.model, signal_queries[index])
                max_scores = np.empty(len(queries), np.float32)
                _find_max_unseen_scores(item_scores, seen.starts, seen.others, buffer, max_scores)
                weight = 1 / signal_counts[signal.name] / len(signal_counts)
                _add_votes(item_scores, max_scores, weight, votes)
                scores_by_signal[index] = item_scores, max_scores

        items, top_votes = allocate_top_k(len(queries), min(self.n_candidates, n_items))
        excluded, disallowed = queries.excluded_items, queries.disallowed_items
        select_top_k_dense(
            votes.copy(), excluded.starts, excluded.others, disallowed, items, top_votes
        )

        flat_indices = items.clip(0) + n_items * np.arange(len(queries))[:, None]
        scores, relative_scores = np.empty((2, *items.shape, len(self.signals)), np.float32)
        for index, signal in enumerate(self.signals):
            if signal.is_similarity_feature:
                absolute, relative = compute_similarity_features(
                    signal.model, signal_queries[index], items
                )
            else:
                item_scores, max_scores = scores_by_signal[index]
                absolute = item_scores.take(flat_indices)
                relative = absolute / max_scores[:, None]
            scores[..., index], relative_scores[..., index] = absolute, relative
        uses_times = any(signal.uses_times for signal in self.signals)
        user_statistics = _compute_user_statistics(queries.histories, uses_times)
        user_features = user_statistics[:, None].repeat(items.shape[1], axis=1)
        context_features = np.concatenate([self.item_statistics[items], user_features], axis=2)
        return Candidates(items, scores, relative_scores.clip(-1, 1), context_features), votes


def compute_dense_scores(model: Ranker[Any], queries: Queries) -> Float32Array:
    """Return `model.scores` as a dense array, with softmax-mf's logits as probabilities."""
    scores = model.scores(queries)
    dense = scores if isinstance(scores, np.ndarray) else scores.toarray()
    dense = np.ascontiguousarray(dense, np.float32)
    return apply_softmax(dense) if isinstance(model, SoftmaxMf) else dense


def uses_confidence_weights(model: Ranker[Any]) -> bool:
    """Return whether a member's input is the output of a `ConfidenceScaler`."""
    return bool(model.params.values == "raw")


def transform_queries(
    queries: Queries,
    confidence_scaler: ConfidenceScaler | None,
    is_temporal: bool,
    decay: float = 1,
) -> Queries:
    """Return `queries` as the input of a member.

    Args:
        queries: The queries as `auto-rank` received them.
        confidence_scaler: Applied to the histories' values, unless it is None.
        is_temporal: Whether to mark every history as changed, so that it is folded in. Validation
            histories are those of the fit and later ones are not, but both must be scored alike.
        decay: An event's weight multiplier per later basket.
    """
    histories = queries.histories
    if confidence_scaler:
        histories = confidence_scaler.transform_histories(histories)
    if decay < 1:
        weights = decay**histories.steps_back
        histories = replace(histories, values=histories.values * weights)
        histories = histories.keeping(weights >= _MIN_BASKET_WEIGHT)
    changed = np.ones(len(queries), bool) if is_temporal else queries.changed
    return replace(queries, histories=histories, changed=changed)


def compute_item_statistics(ratings: Ratings, is_temporal: bool) -> Float32Array:
    """Return the logarithms of _ITEM_STATISTIC_NAMES, with a row per item.

    Rates are shrunk towards their global means. Unless `is_temporal`, the columns that depend on
    time or order are constant.
    """
    counts, histories = ratings.item_counts, ratings.histories
    # The Good-Turing estimate of an item's future count, relative to its observed count.
    mass_by_count = np.bincount(counts, counts, counts.max() + 2) + _GOOD_TURING_PRIOR
    good_turing_ratios = mass_by_count[counts + 1] / mass_by_count[counts]
    is_relevant = ratings.values >= ratings.relevance_threshold
    n_relevant = np.bincount(ratings.items, is_relevant)
    n_events = np.bincount(histories.items)
    n_repeats = n_events - counts
    age_days = np.zeros(ratings.n_items)
    if is_temporal and histories.times is not None:
        np.fmax.at(
            age_days, histories.items, (ratings.end_timestamp - histories.times) / SECONDS_PER_DAY
        )
    columns: list[Array] = [
        counts / counts.mean(),
        good_turing_ratios,
        (n_relevant + 2 * is_relevant.mean()) / (counts + 2) + 0.01,
        (n_repeats + 3 * n_repeats.sum() / len(ratings)) / (counts + 3) + 0.1,
        age_days + 1,
    ]
    # An item that tends to be at the end of histories is trending, which needs no timestamps.
    for decay in (0.0, 0.7):
        recency = decay**histories.steps_back if is_temporal else np.ones(len(histories.items))
        recency_sums = np.bincount(histories.items, recency)
        columns.append((recency_sums + 2 * recency.mean()) / (n_events + 2))
    return np.log(np.column_stack(columns), dtype=np.float32)


def _compute_user_statistics(histories: Histories, uses_times: bool) -> Float32Array:
    """Return the logarithms of _USER_STATISTIC_NAMES, with a row per history."""
    n_items = histories.deduplicated.event_counts
    n_baskets = np.zeros(len(histories))
    if uses_times:
        is_nonempty = n_items > 0
        n_baskets[is_nonempty] = histories.steps_back[histories.starts[:-1][is_nonempty]] + 1
    columns = [n_items + 1, (histories.event_counts + 1) / (n_items + 1), n_baskets + 1]
    return np.log(np.column_stack(columns), dtype=np.float32)


@jit_kernel
def _find_max_unseen_scores(
    scores: Float32Array,
    indptr: IntArray,
    seen_items: IndexArray,
    buffer: Float32Array,
    max_scores: Float32Array,
) -> None:
    """Write each row's maximum outside its `seen_items` to `max_scores`, or inf if not positive.

    The scores of `seen_items` are saved in `buffer`, and restored afterwards.
    """
    for row in range(len(scores)):
        row_scores = scores[row]
        for entry in range(indptr[row], indptr[row + 1]):
            buffer[entry] = row_scores[seen_items[entry]]
        for entry in range(indptr[row], indptr[row + 1]):
            row_scores[seen_items[entry]] = 0
        # Positive floats have the order of their bit patterns, and an integer maximum vectorises.
        bits = row_scores.view(np.int32)
        max_bits = np.int32(0)
        for item in range(len(bits)):
            max_bits = max(max_bits, bits[item])
        max_score = np.int32(max_bits).view(np.float32)
        max_scores[row] = max_score if max_score > 1e-30 else np.inf
        for entry in range(indptr[row], indptr[row + 1]):
            row_scores[seen_items[entry]] = buffer[entry]


@jit_kernel
def _add_votes(
    scores: Float32Array, max_scores: Float32Array, weight: float, votes: Float32Array
) -> None:
    """Add weight·min(scores[row] / max_scores[row], 1) to each votes[row]."""
    max_vote = np.float32(weight)
    for row in range(len(scores)):
        row_scores, row_votes = scores[row], votes[row]
        scale = max_vote / max_scores[row]
        for item in range(len(row_scores)):
            row_votes[item] += min(scale * row_scores[item], max_vote)
