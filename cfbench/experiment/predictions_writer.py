"""The writer of a run's Parquet files, from which a report computes intervals and breakdowns."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from cfbench._arrays import BoolArray, IndexArray, IntArray, iter_chunks
from cfbench._io.arrow import build_list_array, build_table, from_numpy, from_strings
from cfbench._io.npz import LazyNpzReader
from cfbench.config.experiment import RESULT_COLUMNS
from cfbench.data.interactions import lookup
from cfbench.execution.split_cache import SplitKey
from cfbench.experiment.runner import ExperimentRunner
from cfbench.metrics.ranking import compute_hits
from cfbench.retrieval.top_k import NO_ITEM
from cfbench.splitting.split import Split

type _Columns = dict[str, pa.Array]
type _Chunks = Iterator[tuple[str, _Columns]]  # Each with the stem of its file's name.

_ROWS_PER_CHUNK = 1 << 19


@contextmanager
def open_predictions_writer(
    directory: Path, runner: ExperimentRunner
) -> Iterator[Callable[[SplitKey], None]]:
    """Yield a function that appends one split's output to the Parquet files in `directory`.

    It writes in chunks, so that memory does not grow with the number of seeds, models or rows.
    """
    writers: dict[str, ParquetWriter] = {}

    def write_split(key: SplitKey) -> None:
        for stem, columns in _iter_output_chunks(runner, key):
            table, path = build_table(columns), directory / f"{stem}.parquet"
            if stem not in writers:
                # Only columns with few distinct values gain from dictionary encoding.
                use_dictionary = True if stem == "lists" else [*RESULT_COLUMNS[2:]]
                writer = ParquetWriter(path, table.schema, use_dictionary=use_dictionary)
                writers[stem] = stack.enter_context(writer)
            writers[stem].write_table(table)

    with ExitStack() as stack:
        yield write_split


def _iter_output_chunks(runner: ExperimentRunner, key: SplitKey) -> _Chunks:
    split, store = runner.executor.split_cache[key], runner.executor.checkpoint_store
    outputs = {label: store.open_arrays(tasks[key]) for label, tasks in runner.tasks.items()}
    rating_labels = [label for label in outputs if runner.plan.specs[label].tags.gives_ratings]
    yield from _iter_prediction_chunks(key, split, {m: outputs[m] for m in rating_labels})
    if ranking := runner.plan.experiment.ranking:
        ranking_outputs = {
            label: outputs[label]
            for label, tasks in runner.tasks.items()
            if all(task.ranking for task in tasks.values())
        }
        yield from _iter_ranking_chunks(key, split, ranking_outputs, max(ranking.k))


def _iter_prediction_chunks(
    key: SplitKey, split: Split, outputs: dict[str, LazyNpzReader]
) -> _Chunks:
    """Yield the cv and test rows of predictions.parquet, with a column per label in `outputs`."""
    for part, part_rows in split.part_slices.items():
        if part == "train":
            continue
        readers = {
            label: output.iter_chunks(part, _ROWS_PER_CHUNK)
            for label, output in outputs.items()
            if part in output
        }
        for chunk in iter_chunks(part_rows.stop - part_rows.start, _ROWS_PER_CHUNK):
            rows = slice(part_rows.start + chunk.start, part_rows.start + chunk.stop)
            # External predictions may lack the cv rows.
            missing = np.full(rows.stop - rows.start, np.nan)
            predictions = {
                label: from_numpy(next(readers[label]) if label in readers else missing)
                for label in outputs
            }
            yield "predictions", _build_rating_columns(key, split, part, rows) | predictions


def _iter_ranking_chunks(
    key: SplitKey, split: Split, outputs: dict[str, LazyNpzReader], max_k: int
) -> _Chunks:
    """Yield the rows of lists.parquet, hits.parquet and relevant.parquet for `outputs`."""
    test_set = split.get_ranking_test_set()
    relevant_items, item_ids = test_set.relevant_items, split.item_map.ids
    query_columns = build_query_columns(split)
    if split.protocol.holds_out_users or split.protocol.ranking.is_per_event:
        user_counts = from_numpy(test_set.history_lengths)
    else:
        user_counts = _build_count_column(split.train.user_counts, test_set.query_source.users)
    hit_columns = {
        **query_columns,
        **_build_split_key_columns(key, len(test_set)),
        "n_relevant": from_numpy(relevant_items.row_lengths),
        "user_count": user_counts,
    }
    query_indices = relevant_items.broadcast_rows(np.arange(len(test_set)))
    relevant_columns = {
        **_take_rows(query_columns, query_indices),
        **_build_split_key_columns(key, len(query_indices)),
        "item_count": _build_count_column(split.train.item_counts, relevant_items.others),
    }
    for label, output in outputs.items():
        top_items = output["lists"]
        hit_mask = compute_hits(test_set, top_items, max_k).hit_mask
        hit_ranks = (np.nonzero(hit_mask)[1] + 1).astype(np.int16)
        hit_columns[label] = build_list_array(from_numpy(hit_ranks), hit_mask)
        ranks = _compute_relevant_ranks(top_items, hit_mask, query_indices, relevant_items.others)
        relevant_columns[label] = ranks
        for rows in iter_chunks(len(top_items), _ROWS_PER_CHUNK // top_items.shape[1] + 1):
            chunk_columns = {name: column[rows] for name, column in query_columns.items()}
            yield "lists", _build_list_columns(label, key, chunk_columns, item_ids, top_items[rows])
    yield "hits", hit_columns
    yield "relevant", relevant_columns


def build_query_columns(split: Split) -> _Columns:
    """Return the columns that identify each query: `user` and, if they are per-event, `query`."""
    test_set = split.get_ranking_test_set()
    columns = {"user": split.dataset.user_ids.take(from_numpy(test_set.dataset_user_indices))}
    if test_set.query_numbers is not None:
        columns["query"] = from_numpy(test_set.query_numbers)
    return columns


def _take_rows(columns: _Columns, rows: IntArray) -> _Columns:
    return {name: column.take(from_numpy(rows)) for name, column in columns.items()}


def _build_constant_column(text: str, row_count: int) -> pa.Array:
    return from_strings([text]).take(from_numpy(np.zeros(row_count, np.int8)))


def _build_count_column(train_counts: IntArray, indices: IndexArray) -> pa.Array:
    """Return `train_counts[indices]`, with 0 for the negative index of a cold user or item."""
    return from_numpy(lookup(train_counts, indices).astype(np.int64))


def _build_split_key_columns(key: SplitKey, row_count: int) -> _Columns:
    return {n: from_numpy(np.full(row_count, getattr(key, n), np.int64)) for n in ("seed", "fold")}


def _build_rating_columns(key: SplitKey, split: Split, part: str, rows: slice) -> _Columns:
    """Return the `RESULT_COLUMNS` for `rows` of `split`, which lie in `part`."""
    dataset, dataset_rows = split.dataset, split.rows[rows]
    pairs = split.pairs.select_rows(rows)
    return {
        "user": dataset.user_ids.take(from_numpy(dataset.user_indices[dataset_rows])),
        "item": dataset.item_ids.take(from_numpy(dataset.item_indices[dataset_rows])),
        "rating": from_numpy(split.ratings[rows]),
        "split": _build_constant_column(part, len(dataset_rows)),
        **_build_split_key_columns(key, len(dataset_rows)),
        "user_count": from_numpy(split.count_user_items(rows).astype(np.int64)),
        "item_count": _build_count_column(split.train.item_counts, pairs.items),
    }


def _build_list_columns(
    label: str, key: SplitKey, query_columns: _Columns, item_ids: pa.Array, top_items: IndexArray
) -> _Columns:
    """Return a row of lists.parquet per item in `top_items`, which has a row per query."""
    rows, positions = np.nonzero(top_items != NO_ITEM)
    return {
        "model": _build_constant_column(label, len(rows)),
        **_build_split_key_columns(key, len(rows)),
        **_take_rows(query_columns, rows),
        "rank": from_numpy(positions + 1),
        "item": item_ids.take(from_numpy(top_items[rows, positions])),
    }


def _compute_relevant_ranks(
    top_items: IndexArray, hit_mask: BoolArray, query_indices: IntArray, item_indices: IndexArray
) -> pa.Array:
    """Return each relevant item's 1-based rank in its query's list, or 0 if it is not in it.

    Args:
        top_items: A list of item indices per query.
        hit_mask: Whether each element of `top_items` is relevant.
        query_indices: The row of `top_items` that each relevant item belongs to.
        item_indices: The relevant items, with a negative index for a cold one.
    """
    rows, positions = np.nonzero(hit_mask)
    keys = query_indices << 32 | np.where(item_indices >= 0, item_indices, np.iinfo(np.int32).max)
    hit_keys = rows << 32 | top_items[rows, positions]
    order = np.argsort(keys)
    ranks = np.zeros(len(keys), np.int16)
    ranks[order[np.searchsorted(keys[order], hit_keys)]] = positions + 1
    return from_numpy(ranks)
