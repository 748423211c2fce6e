"""The tables of `cfbench data info`."""

import numpy as np

from cfbench._arrays import IntArray
from cfbench._formatting.tables import Cell, Table, make_count_cell, make_number_cell
from cfbench.config.data import DataSettings
from cfbench.config.split import describe_split, format_timestamp
from cfbench.data.dataset import Dataset, format_dropped_counts
from cfbench.data.loading import preprocess_dataset
from cfbench.metrics.confusion import RatingLevels
from cfbench.splitting.defaults import choose_default_split

_MAX_BAR_LENGTH = 40  # In characters.


def build_dataset_summary_tables(events: Dataset, settings: DataSettings) -> list[Table]:
    """Return a table of statistics and a histogram of the values.

    Args:
        events: The rows as they were read, including repeats.
        settings: The settings with which repeats are merged and rows are filtered.
    """
    dataset = preprocess_dataset(events, settings, None)
    values, is_implicit = dataset.values, dataset.is_implicit
    row_noun, value_noun = ("interactions", "weight") if is_implicit else ("ratings", "rating")
    merge_rule = "their weights add up" if is_implicit else "the latest of each is kept"
    dropped = format_dropped_counts(dataset.dropped_counts | {"repeated": 0})
    statistics = {
        **dataset.detected_schema,
        "scale": f"{values.min():g} to {values.max():g}, mean {values.mean():.4f}",
        "times": _describe_time_range(events),
        row_noun: f"{len(dataset):,}",
        "users": _describe_activity(np.bincount(dataset.user_indices), row_noun),
        "items": _describe_activity(np.bincount(dataset.item_indices), row_noun),
        "density": f"{100 * len(dataset) / len(dataset.user_ids) / len(dataset.item_ids):.3g}%",
        "repeated pairs": f"{dataset.dropped_counts['repeated']:,} ({merge_rule})",
        **_describe_event_log(events),
        **({"dropped": dropped} if dropped else {}),
    }
    rows = [*statistics.items(), *(("note", note) for note in dataset.notes)]
    levels = RatingLevels.from_ratings(values)
    counts = levels.compute_histogram(values).tolist()
    histogram_rows = [
        [
            Cell(level),
            make_count_cell(count),
            make_number_cell(count / len(dataset), format_spec=".1%"),
            Cell("#" * round(_MAX_BAR_LENGTH * count / max(counts))),
        ]
        for level, count in zip(levels.labels, counts, strict=True)
    ]
    return [
        Table(dataset.name, ["fact", "value"], [list(map(Cell, row)) for row in rows]),
        Table(f"{dataset.name}: histogram", [value_noun, "count", "share", ""], histogram_rows),
    ]


def _describe_activity(row_counts: IntArray, row_noun: str) -> str:
    """Give the number of users or items, and the median and maximum of their `row_counts`."""
    median = np.median(row_counts)
    return f"{len(row_counts):,} (median {median:g} {row_noun}, most {row_counts.max():,})"


def _describe_time_range(dataset: Dataset) -> str:
    if dataset.has_sequence_layout:
        return "none, but each user's items are oldest first"
    if (timestamps := dataset.timestamps) is None:
        return f"none: {dataset.missing_timestamp_reason}"
    return f"{format_timestamp(timestamps.min())} to {format_timestamp(timestamps.max())}"


def _describe_event_log(events: Dataset) -> dict[str, str]:
    """Return the table rows for the event types and the default split, where `events` has them."""
    rows = {}
    if type_counts := events.event_type_counts:
        rows["kinds of event"] = ", ".join(f"{name} ({n:,})" for name, n in type_counts.items())
    if split := choose_default_split(events):
        description = describe_split(split.model_dump(mode="json"))
        rows["a log"] = f"{len(events):,} events in order; `cfbench init` writes a {description}"
    return rows
