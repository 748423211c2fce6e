"""Building the `Queries` that `predict`, `recommend` and `top` give to a model's scorer.

The arguments here are already validated, and the histories are already read.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cfbench._arrays import BoolArray, IndexArray
from cfbench.data.histories import Queries
from cfbench.data.id_map import IdMap, hash_ids
from cfbench.data.readers.parsing import normalize_ids
from cfbench.persistence.model_file import FittedModel
from cfbench.serving.history_merge import NewEvents, merge_new_events


class HistoryTable(NamedTuple):
    """The new events of several users. `events.query_indices` are positions in `user_ids`."""

    user_ids: pa.Array
    events: NewEvents


def build_user_query(
    fitted_model: FittedModel,
    user_id: str,
    new_events: NewEvents | None,
    allowed_mask: BoolArray | None,
    repeats: bool | None,
) -> Queries:
    """Return the single query for `user_id`. `build_batch_queries` describes the last arguments."""
    index = fitted_model.user_map.index_by_id.get(user_id)
    indices = hash_ids(normalize_ids([user_id])) if index is None else np.array([index], np.int32)
    return _build_queries(fitted_model, indices, new_events, allowed_mask, repeats)


def build_batch_queries(
    fitted_model: FittedModel,
    user_ids: pa.Array | None,
    history: HistoryTable | None,
    allowed_mask: BoolArray | None = None,
    repeats: bool | None = None,
    all_users: bool = False,
) -> tuple[pa.Array, Queries]:
    """Build a query for each of `user_ids`.

    Args:
        fitted_model: The model that holds the training histories.
        user_ids: Distinct ids. None selects the users in `history`, or else all known users.
        history: Events since the fit. Those of users who are not selected are ignored.
        allowed_mask: Which items may be recommended, or None for all.
        repeats: Whether a user's seen items may be recommended, or None for the model's default.
        all_users: Without `user_ids`, select the known users as well as those in `history`.

    Returns:
        The user id of each query, spelt as the model has it, and the queries.
    """
    user_map = fitted_model.user_map
    if history is not None:
        user_map = user_map.extend(history.user_ids)
    if user_ids is None:
        user_ids = user_map.ids if history is None or all_users else history.user_ids
    else:
        user_ids = user_map.restore_format(user_ids)
    new_events = None
    if history is not None:
        query_indices = IdMap(user_ids).get_indices(history.user_ids)[history.events.query_indices]
        new_events = history.events._replace(query_indices=query_indices)
    user_indices = user_map.encode(user_ids)
    return user_ids, _build_queries(fitted_model, user_indices, new_events, allowed_mask, repeats)


def _build_queries(
    fitted_model: FittedModel,
    user_indices: IndexArray,
    new_events: NewEvents | None,
    allowed_mask: BoolArray | None,
    repeats: bool | None,
) -> Queries:
    """Combine the training histories of `user_indices` with `new_events` and the item filters."""
    queries = fitted_model.train.build_queries(user_indices)
    if new_events is not None:
        queries = merge_new_events(fitted_model, queries, new_events)
    repeats = fitted_model.repeats if repeats is None else repeats
    if allowed_mask is None and not repeats:  # The hot path of `top` needs no copy.
        return queries
    return replace(queries, allowed=allowed_mask, repeats=repeats)
