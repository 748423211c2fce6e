"""Reading another tool's recommendation lists for the queries of a split."""

import numpy as np

from cfbench._arrays import BoolArray, IndexArray
from cfbench.config.data import DataSettings
from cfbench.data.duplicates import compute_pair_keys, index_duplicate_pairs
from cfbench.data.id_map import IdMap
from cfbench.data.readers.reader import load_records
from cfbench.data.readers.records import Records
from cfbench.errors import InputError
from cfbench.retrieval.top_k import NO_ITEM
from cfbench.splitting.queries import RankingTestSet
from cfbench.splitting.split import Split


def read_recommendations(settings: DataSettings, split: Split, top_k: int) -> IndexArray:
    """Read the lists at `settings.path` for the queries of `split`. Other lists are ignored.

    Returns:
        Item indices of shape (n_queries, top_k). Each item keeps its rank in the file, so an
        omitted rank is `NO_ITEM`, which counts as a miss.

    Raises:
        InputError: If a query has no list, a rank is invalid or repeated, or an item is repeated,
            excluded or not in train.
    """
    test_set = split.get_ranking_test_set()
    try:
        records = load_records(settings.path, settings, "user", "item", "rating", rating=["rank"])
    except InputError as error:
        raise InputError(
            f"{error}\nA file of lists needs the columns user, rank and item"
        ) from None
    query_indices = _match_queries(settings, records, split)
    has_query = query_indices >= 0
    records, query_indices = records.select_rows(has_query), query_indices[has_query]
    items = split.item_map.get_indices(records.item_ids)[records.item_indices]

    def describe_query(index: int) -> str:
        user = split.dataset.user_ids[test_set.dataset_user_indices[index]]
        numbers = test_set.query_numbers
        return f"'{user}'" + ("" if numbers is None else f" at query {numbers[index]}")

    if len(missing := np.setdiff1d(np.arange(len(test_set)), query_indices)):
        noun = "users" if test_set.query_numbers is None else "queries"
        raise InputError(
            f"{records.source_name}: {len(missing):,} of the {len(test_set):,} {noun} have no "
            f"list, such as {describe_query(missing[0])}. List items for each row of users.csv, "
            "from `cfbench data split` with this experiment and seed, and keep the ids as text"
        )

    def reject_rows(is_invalid: BoolArray, problem: str, remedy: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"{records.source_name}: the list of user {describe_query(query_indices[row])} has "
                f"the item '{records.get_id_pair(row)[1]}' {problem} ({is_invalid.sum():,} such "
                f"rows in all). {remedy}"
            )

    def find_duplicates(values: IndexArray) -> BoolArray:
        """Return a mask of the rows whose value occurs more than once in their list."""
        pairs = index_duplicate_pairs(query_indices, values)
        return np.zeros(len(values), bool) if pairs is None else pairs >= 0

    is_excluded = _find_excluded_items(test_set, query_indices, items)
    is_zero_based = len(np.unique(query_indices[records.values == 0])) == len(test_set)
    ranks = records.values if is_zero_based else records.values - 1
    reject_rows(
        (ranks < 0) | (ranks % 1 != 0),
        "at an invalid rank",
        "Ranks must be integers from 1, or from 0 if every list has rank 0. They are not scores",
    )
    dense_ranks = np.unique(ranks, return_inverse=True)[1].astype(np.int32)
    reject_rows(items < 0, "that is not in train", "List only the items of train.csv")
    reject_rows(find_duplicates(items), "repeated", "List each item once")
    reject_rows(is_excluded, "that is excluded", "Omit the items that the user has already had")
    reject_rows(find_duplicates(dense_ranks), "at a repeated rank", "Give each item a unique rank")
    recommendations = np.full((len(test_set), top_k), NO_ITEM, np.int32)
    is_top_k = ranks < top_k
    recommendations[query_indices[is_top_k], ranks[is_top_k].astype(np.intp)] = items[is_top_k]
    return recommendations


def _match_queries(settings: DataSettings, records: Records, split: Split) -> IndexArray:
    """Return the query that each of `records` belongs to, or -1.

    Per-event queries are identified by the user and the file's `query` column.
    """
    test_set = split.get_ranking_test_set()
    users = IdMap(split.dataset.user_ids).get_indices(records.user_ids)[records.user_indices]
    keys, query_keys = users.astype(np.int64) << 32, test_set.dataset_user_indices << 32
    if test_set.query_numbers is not None:
        columns = settings.columns.model_copy(update={"rating": "query"})
        query_settings = settings.model_copy(update={"columns": columns})
        try:
            numbers = load_records(settings.path, query_settings, "user", "item", "rating").values
        except InputError:
            raise InputError(
                f"{records.source_name}: with `queries: per-event`, a file of lists needs the "
                "column query, with the number that users.csv has in every row"
            ) from None
        is_valid = (numbers >= 0) & (numbers < 2**32) & (numbers % 1 == 0)
        keys = np.where(is_valid, keys | numbers.astype(np.int64), -1)
        query_keys |= test_set.query_numbers
    indices = query_keys.searchsorted(keys).clip(max=len(query_keys) - 1)
    return np.where(query_keys[indices] == keys, indices, -1).astype(np.int32)


def _find_excluded_items(
    test_set: RankingTestSet, query_indices: IndexArray, items: IndexArray
) -> BoolArray:
    """Return a mask of the `items` that their queries exclude."""
    is_excluded, start = np.zeros(len(items), bool), 0
    for queries in test_set.iter_batches(max_baskets=1):
        rows = np.flatnonzero((start <= query_indices) & (query_indices < start + len(queries)))
        excluded_items = queries.excluded_items
        excluded_keys = compute_pair_keys(excluded_items.row_indices + start, excluded_items.others)
        is_excluded[rows] = np.isin(
            compute_pair_keys(query_indices[rows], items[rows]), excluded_keys
        )
        start += len(queries)
    return is_excluded
