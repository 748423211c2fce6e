"""Explaining recommendations by leave-one-out ablation of the items in a user's history."""

from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from cfbench._arrays import Array, IndexArray
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel
from cfbench.data.histories import Queries
from cfbench.models.scoring.base import Scorer
from cfbench.retrieval.top_k import NO_ITEM

MAX_EXPLANATION_ITEMS = 3
MAX_ABLATED_ITEMS = 100  # Only this many of a history's latest items are ablated.
_EVENTS_PER_BLOCK = 200_000
_MIN_RELATIVE_DROP = 1e-4  # A smaller drop, as a fraction of the score, may be rounding error.
_UNKNOWN_USER_INDEX = -(2**31)


def explain_recommendations(
    scorer: Scorer[Any], queries: Queries, top_k_indices: IndexArray
) -> IndexArray:
    """Find the history items whose removal lowers each recommended item's score the most.

    Returns:
        Item indices of shape (n_queries, k, MAX_EXPLANATION_ITEMS), by descending drop in score
        and padded with NO_ITEM.
    """
    explanations = np.full((*top_k_indices.shape, MAX_EXPLANATION_ITEMS), NO_ITEM, np.int32)

    def explain_block(start: int, stop: int) -> None:
        block = queries.select_rows(slice(start, stop))
        distinct = block.histories.deduplicated
        ablated = distinct.keeping(replace(distinct, times=None).steps_back < MAX_ABLATED_ITEMS)
        recommended = top_k_indices[start:stop].clip(0)
        unablated = _remove_items(block, np.full(len(block), NO_ITEM))
        base_scores = scorer.score_items(unablated, recommended)
        query_rows = ablated.users
        drops = base_scores[query_rows]
        # Each ablation copies its history, so those of a long history are built in chunks.
        chunks = partition_by_cost(block.histories.event_counts[query_rows], _EVENTS_PER_BLOCK)
        for chunk in starmap(slice, chunks):
            variants = _remove_items(block.select_rows(query_rows[chunk]), ablated.items[chunk])
            drops[chunk] -= scorer.score_items(variants, recommended[query_rows[chunk]])
        for row in np.flatnonzero(ablated.event_counts):
            events = slice(*ablated.starts[row : row + 2])
            order = np.argsort(-drops[events], axis=0, stable=True)[:MAX_EXPLANATION_ITEMS]
            min_drops = _MIN_RELATIVE_DROP * np.abs(base_scores[row])
            is_significant = np.take_along_axis(drops[events], order, 0) > min_drops
            items = np.where(is_significant, ablated.items[events][order], NO_ITEM)
            explanations[start + row, :, : len(order)] = items.T

    event_counts = queries.histories.event_counts
    costs = (event_counts + 1) * event_counts.clip(1, MAX_ABLATED_ITEMS)
    run_blocks_parallel(partition_by_cost(costs, _EVENTS_PER_BLOCK), explain_block)
    return explanations


def _remove_items(queries: Queries, item_indices: Array) -> Queries:
    """Remove `item_indices[i]` from the history of query i.

    Every non-empty history is marked as changed, so that all are scored by the same method.
    """
    histories = queries.histories
    histories = histories.keeping(histories.items != item_indices[histories.users])
    has_events = histories.event_counts > 0
    users = np.where(has_events, queries.users, _UNKNOWN_USER_INDEX).astype(np.int32)
    return replace(queries, users=users, histories=histories, changed=has_events)
