"""Event types, such as views and purchases, and their weights."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cfbench._arrays import BoolArray, FloatArray
from cfbench._formatting.text import format_count
from cfbench.data.readers.parsing import EncodedColumn
from cfbench.data.readers.table import format_quoted_list

# For each row, 1 << the index of its event type in the `events` setting.
type EventTypeBits = NDArray[np.uint32]
_MAX_EXAMPLE_TYPES = 6


def count_event_types(events: EncodedColumn, row_mask: BoolArray) -> dict[str, int]:
    """Count the rows of each event type within `row_mask`, in descending order of count."""
    counts = np.bincount(events.indices[row_mask], minlength=len(events.unique_values))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    event_types = events.unique_values.to_pylist()
    return {event_types[index]: int(counts[index]) for index in order.tolist()}


def encode_event_types(
    events: EncodedColumn, weights: Mapping[str, float]
) -> tuple[FloatArray, EventTypeBits]:
    """Return each row's weight and event type bit, or 1 and 0 for a type not in `weights`."""
    bit_by_type = {event_type: 1 << index for index, event_type in enumerate(weights)}
    event_types = events.unique_values.to_pylist()
    type_weights = np.array([weights.get(event_type, 1.0) for event_type in event_types])
    type_bits = np.array([bit_by_type.get(event_type, 0) for event_type in event_types], np.uint32)
    return type_weights[events.indices], type_bits[events.indices]


def describe_unweighted_event_types(
    column_name: str, counts: Mapping[str, int], weights: Mapping[str, float]
) -> str:
    """Return a message if an event type in `counts` is not in `weights`, or else an empty string.

    A column with a single event type needs no `weights`.
    """
    unweighted_types = [event_type for event_type in counts if event_type not in weights]
    if not unweighted_types or (not weights and len(counts) == 1):
        return ""
    type_list = format_quoted_list(unweighted_types)
    if weights:
        row_count = sum(counts[event_type] for event_type in unweighted_types)
        return (
            f"`events` gives no weight to {type_list}, which '{column_name}' holds in "
            f"{format_count(row_count, 'row')}. It lists {format_quoted_list(list(weights))}. "
            "Add each event type, with weight 0 to exclude it"
        )
    examples = [event_type[:40] for event_type in unweighted_types[:_MAX_EXAMPLE_TYPES]]
    return (
        f"'{column_name}' holds {len(counts):,} event types: {type_list}. Give each a weight, "
        f"with 0 to exclude it, as in `events: {{{': 1, '.join(examples)}: 1}}` "
        f"(--events {'=1,'.join(examples)}=1). To weight all rows equally, set "
        "`columns: {event: null}` (--columns USER,ITEM,WEIGHT,TIME,null)"
    )
