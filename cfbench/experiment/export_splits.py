"""`cfbench data split`: export of each split as CSV files, for another tool to fit and predict."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from cfbench._arrays import iter_chunks
from cfbench._formatting.text import escape_directory_name
from cfbench._io.arrow import build_table, from_numpy
from cfbench._io.files import validate_output_path
from cfbench._runtime.progress import ProgressListener
from cfbench.config.split import format_timestamp
from cfbench.data.dataset import Dataset
from cfbench.data.writers import make_header_matcher, write_tables
from cfbench.execution.split_cache import SplitCache
from cfbench.experiment.plan import ExperimentPlan
from cfbench.experiment.predictions_writer import build_query_columns
from cfbench.splitting.split import Split
from cfbench.splitting.splitters import EMPTY_ROWS, SplitRows

_ROWS_PER_CHUNK = 1_000_000
_FILE_STEMS = (*SplitRows._fields, "refit", "users")
_is_split_file = make_header_matcher(
    *(
        header + suffix
        for header in ("user", "user,item,rating", "user,item,rating,time")
        for suffix in ("", ",query")
    )
)


def write_splits(
    plan: ExperimentPlan, output_directory: Path, force: bool, listener: ProgressListener
) -> list[Path]:
    """Write a directory for each data set, seed and fold, and return their paths.

    Each has train.csv, cv.csv, test.csv and history.csv, except for empty parts. With `refit`,
    refit.csv has the rows of the final fit. If lists are evaluated, users.csv has the queries that
    need one. Every path is validated before any file is written.

    Args:
        plan: The experiment whose splits are exported.
        output_directory: The parent of the directories.
        force: Whether to replace existing files that are not exported splits.
        listener: Receives the summary of the data, and the time range of each part.
    """
    exports, input_paths = [], plan.get_input_paths()
    for unresolved_plan in plan.get_dataset_plans():
        dataset_plan, split_cache = unresolved_plan.load_data(listener)
        dataset_plan.validate_splits(split_cache)
        dataset_name = escape_directory_name(split_cache.dataset.name)
        has_ranking = dataset_plan.experiment.ranking or split_cache.dataset.is_implicit
        for key in dataset_plan.split_keys:
            directory = output_directory / f"{dataset_name}-{key.seed}-{key.fold}"
            for stem in _FILE_STEMS:
                path = directory / f"{stem}.csv"
                validate_output_path(path, *input_paths, is_replaceable=_is_split_file, force=force)
            exports.append((directory, split_cache, key, has_ranking))
    for directory, split_cache, key, has_ranking in exports:
        split = split_cache[key]
        parts = _select_parts(split)
        parts["refit"] = split.dataset.select_rows(EMPTY_ROWS)
        if (settings := split_cache.settings).refit:
            # The other tool needs train and cv apart too, to select its parameters.
            settings = settings.model_copy(update={"refit": False})
            split = SplitCache(split.dataset, settings, split_cache.ranking)[key]
            parts = _select_parts(split) | {"refit": parts["train"]}
            listener.log_message(f"{directory.name}: fit the final model on refit.csv")
        for name, part in parts.items():
            path = directory / f"{name}.csv"
            if name == "test" and split.protocol.ranking.is_per_event:
                write_tables(_iter_test_event_tables(split), path, escape_formulas=True)
            elif len(part):
                write_tables(_iter_tables(part), path, escape_formulas=True)
            else:
                path.unlink(missing_ok=True)  # A file from an earlier export would be stale.
        users_path = directory / "users.csv"
        users_path.unlink(missing_ok=True)
        if has_ranking:
            write_tables(
                [build_table(build_query_columns(split))], users_path, escape_formulas=True
            )
        if time_ranges := split.get_time_ranges():
            range_texts = (
                f"{name} {format_timestamp(start)} to {format_timestamp(end)}"
                for name, (start, end) in time_ranges.items()
            )
            listener.log_message(f"{directory.name}: {', '.join(range_texts)}")
    return [directory for directory, *_ in exports]


def _select_parts(split: Split) -> dict[str, Dataset]:
    """Return the scored rows of train, cv and test, in the order in which models receive them.

    For implicit feedback, train and cv have every event instead, since a tool may use repeats and
    their order. So does history.
    """
    dataset, parts = split.dataset, {}
    for name, event_rows in split.event_rows._asdict().items():
        if name == "history" or (dataset.is_implicit and name != "test"):
            parts[name] = dataset.select_rows(event_rows)
        else:
            part_slice = split.part_slices.get(name, slice(0))
            part = dataset.select_rows(split.rows[part_slice])
            parts[name] = replace(part, values=split.ratings[part_slice])
    return parts


def _iter_test_event_tables(split: Split) -> Iterator[pa.Table]:
    """Yield every test event in each user's order, with the `query` number of its basket."""
    timeline = split.build_timeline()
    tables = _iter_tables(split.dataset.select_rows(timeline.rows[timeline.test_events]))
    for rows, table in zip(
        iter_chunks(len(timeline.test_events), _ROWS_PER_CHUNK), tables, strict=True
    ):
        yield table.append_column("query", from_numpy(timeline.query_numbers[rows]))


def _iter_tables(part: Dataset) -> Iterator[pa.Table]:
    """Yield the rows of `part` in chunks, with the columns user, item, rating and, if any, time."""
    times = part.timestamps
    if times is not None and not (times % 1).any():
        times = times.astype(np.int64)  # A float could be written in scientific notation.
    for rows in iter_chunks(len(part), _ROWS_PER_CHUNK):
        columns = {
            "user": part.user_ids.take(from_numpy(part.user_indices[rows])),
            "item": part.item_ids.take(from_numpy(part.item_indices[rows])),
            "rating": from_numpy(part.values[rows]),
        }
        yield build_table(columns | ({} if times is None else {"time": from_numpy(times[rows])}))
