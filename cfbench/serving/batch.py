"""Predictions, recommendations and similar items as Arrow tables, for Recommender and cli/.

`Recommender` documents the arguments that these functions share with its methods.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import BoolArray, FloatArray, IndexArray, IntArray
from cfbench._io.arrow import build_list_array, build_table, from_numpy, from_strings
from cfbench._runtime.context import open_task_context
from cfbench._runtime.progress import NULL_LISTENER, ProgressListener
from cfbench.data.catalogue import join_item_details
from cfbench.data.interactions import Pairs
from cfbench.data.readers.parsing import normalize_ids
from cfbench.errors import InputError
from cfbench.models.base import UnsupportedError
from cfbench.models.scoring.pair_scorer import PairScorer
from cfbench.persistence.model_file import FittedModel
from cfbench.retrieval.top_k import NO_ITEM
from cfbench.serving.arguments import parse_ids, validate_count, validate_repeats
from cfbench.serving.explain import explain_recommendations
from cfbench.serving.history_merge import require_capability, require_stored_ratings
from cfbench.serving.inputs import encode_items, get_valid_timestamps, read_history
from cfbench.serving.request import build_batch_queries
from cfbench.serving.schema import TableSource, read_pairs

type IdsLike = Iterable[object] | str | int | None

MAX_OUTPUT_ROWS = 200_000_000


def build_predictions_table(
    fitted_model: FittedModel,
    pairs: TableSource,
    *,
    sd: bool = False,
    history: TableSource = None,
    data_options: Mapping[str, object] | None = None,
    listener: ProgressListener = NULL_LISTENER,
) -> pa.Table:
    """Return the table of `Recommender.predict`. `data_options` are keys of `data` for `pairs`."""
    spec, scorer = fitted_model.spec, fitted_model.scorer
    if sd and not hasattr(fitted_model.model, "predict_std"):
        raise InputError(f"sd: {spec.name} gives no standard deviations; bayesian-mf does")
    records = read_pairs(fitted_model, pairs, data_options or {}, listener)
    if not spec.tags.gives_ratings:
        listener.log_message(f"{spec.name} only ranks: these are scores, and not ratings")
    timestamps = get_valid_timestamps(records, is_required=False, listener=listener)
    query_pairs = Pairs(records.user_indices, encode_items(fitted_model, records), timestamps)
    with open_task_context("Predicting", listener):
        history_table = None if history is None else read_history(fitted_model, history, listener)
        user_ids, queries = build_batch_queries(fitted_model, records.user_ids, history_table)
        outputs = {"prediction": scorer.predict(query_pairs, queries)}
        if sd:
            assert isinstance(scorer, PairScorer)
            outputs["sd"] = scorer.map_pairs(
                lambda model, part: model.predict_std(part), query_pairs, queries
            )
    is_cold = (queries.histories.event_counts == 0)[query_pairs.users] | (query_pairs.items < 0)
    if is_cold.any():
        listener.log_message(
            f"{is_cold.sum():,} of {len(is_cold):,} pairs have a user or item that the model has "
            "not seen; they get its fallback"
        )
    item_ids = fitted_model.item_map.restore_format(records.item_ids)
    columns = {
        "user": user_ids.take(from_numpy(records.user_indices)),
        "item": item_ids.take(from_numpy(records.item_indices)),
    }
    columns |= {name: from_numpy(np.array(values, float)) for name, values in outputs.items()}
    return build_table(columns)


def build_recommendations_table(
    fitted_model: FittedModel,
    users: IdsLike,
    n: int,
    allowed_mask: BoolArray,
    *,
    history: TableSource = None,
    item_details: TableSource = None,
    repeats: bool | None = None,
    explain: bool = False,
    all_users: bool = False,
    listener: ProgressListener = NULL_LISTENER,
) -> tuple[pa.Table, list[str]]:
    """Return the table of `Recommender.recommend`, and the users who get only the fallback.

    `allowed_mask` is the result of `build_candidate_mask`.
    """
    tags, scorer = fitted_model.model.tags, fitted_model.indexed_scorer
    validate_count(n, "n")
    validate_repeats(repeats)
    if explain:
        can_explain = tags.takes_history and tags.is_personal
        require_capability(can_explain, fitted_model, "explain its lists")
        require_stored_ratings(fitted_model)
    if all_users and users is not None:
        raise InputError("set `users` (--user) or `all_users` (--all-users), but not both")
    user_ids = None if users is None else _parse_distinct_ids(users, "users")
    with open_task_context("Recommending", listener):
        history_table = None if history is None else read_history(fitted_model, history, listener)
        user_ids, queries = build_batch_queries(
            fitted_model, user_ids, history_table, allowed_mask, repeats, all_users
        )
        _validate_output_size(n, len(allowed_mask), len(user_ids))
        items, scores, is_fallback = scorer.refine_scores(scorer.recommend(queries, n), queries)
    item_ids = fitted_model.item_ids
    table, query_indices = _build_ranked_table(("user", "item"), user_ids, item_ids, items, scores)
    if explain:
        with open_task_context("Explaining", listener):
            explanations = explain_recommendations(scorer, queries, items)
        explanations[is_fallback] = NO_ITEM
        because = _join_item_ids(explanations[items != NO_ITEM], item_ids)
        table = table.append_column("because", because)
    if (is_unpersonalised := is_fallback | (not tags.is_personal)).any():
        flags = from_numpy(is_unpersonalised[query_indices].view(np.uint8)).cast(pa.bool_())
        table = table.append_column("fallback", flags)
    fallback_user_ids = user_ids.take(from_numpy(np.flatnonzero(is_fallback))).to_pylist()
    return _add_item_details(fitted_model, table, "item", item_details, listener), fallback_user_ids


def build_similar_items_table(
    fitted_model: FittedModel,
    items: IdsLike,
    n: int,
    allowed_mask: BoolArray,
    item_details: TableSource = None,
    listener: ProgressListener = NULL_LISTENER,
) -> pa.Table:
    """Return the table of `Recommender.similar`, with neighbours from `allowed_mask` only."""
    item_map = fitted_model.item_map
    ids = item_map.ids if items is None else _parse_distinct_ids(items, "items")
    indices = np.array(item_map.get_indices(ids))
    if (indices < 0).any():
        unknown_id = ids[int(indices.argmin())]
        raise InputError(f"items (--item): the model has not seen the item '{unknown_id}'")
    validate_count(n, "n")
    _validate_output_size(n, len(allowed_mask), len(ids))
    require_capability(fitted_model.model.tags.finds_similar, fitted_model, "list similar items")
    try:
        with open_task_context("Finding similar items", listener):
            neighbours, scores = fitted_model.scorer.find_similar_items(indices, n, allowed_mask)
    except UnsupportedError as error:
        raise InputError(f"{fitted_model.spec.name} cannot {error}") from None
    table, _ = _build_ranked_table(("item", "similar"), ids, item_map.ids, neighbours, scores)
    return _add_item_details(fitted_model, table, "similar", item_details, listener)


def _parse_distinct_ids(values: IdsLike, parameter_name: str) -> pa.Array:
    return normalize_ids(parse_ids(values, parameter_name)).unique()


def _validate_output_size(n: int, n_items: int, list_count: int) -> None:
    if (row_count := min(n, n_items) * list_count) > MAX_OUTPUT_ROWS:
        raise InputError(
            f"n = {n:,} would give {row_count:,} rows; the limit is {MAX_OUTPUT_ROWS:,}"
        )


def _build_ranked_table(
    column_names: tuple[str, str],
    query_ids: pa.Array,
    item_ids: pa.Array,
    top_k_indices: IndexArray,
    scores: FloatArray,
) -> tuple[pa.Table, IntArray]:
    """Return a table with a row for each entry of each list, and the query index of each row.

    `column_names` are those of the query's id and the listed item's id.
    """
    query_indices, ranks = np.nonzero(top_k_indices != NO_ITEM)
    columns = {
        column_names[0]: query_ids.take(from_numpy(query_indices)),
        "rank": from_numpy(ranks + 1),
        column_names[1]: item_ids.take(from_numpy(top_k_indices[query_indices, ranks])),
        "score": from_numpy(scores[query_indices, ranks]),
    }
    return build_table(columns), query_indices


def _join_item_ids(item_indices: IndexArray, item_ids: pa.Array) -> pa.Array:
    """Join the ids of each row of `item_indices` with "|", quoting them as CSV does."""
    escaped = pc.replace_substring(item_ids, '"', '""')
    fields = pc.replace_substring_regex(escaped, r'(?s)^(.*[|"].*)$', r'"\1"')
    is_item = item_indices != NO_ITEM
    rows = build_list_array(fields.take(from_numpy(item_indices[is_item])), is_item)
    return pc.binary_join(rows, from_strings(["|"])[0])


def _add_item_details(
    fitted_model: FittedModel,
    table: pa.Table,
    join_column: str,
    item_details: TableSource,
    listener: ProgressListener,
) -> pa.Table:
    """Left-join the columns of `item_details`, if given, on the item ids in `join_column`."""
    if item_details is None:
        return table
    item_column = fitted_model.schema.get_column_name("item")
    table, missing_count = join_item_details(table, join_column, item_details, item_column)
    if missing_count:
        listener.log_message(
            f"The item table (--items) lacks {missing_count:,} of the listed items"
        )
    return table
