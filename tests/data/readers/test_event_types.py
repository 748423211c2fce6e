import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.config.data import DataSettings
from tests.data.samples import (
    EVENT_TYPES,
    LOG,
    get_load_error,
    get_log_error,
    read_log,
    read_records,
    write_frame,
    write_rows,
)
from tests.support import load_test_dataset

EVENTS = [(1, 7, "view", 1), (1, 7, "buy", 2), (2, 7, "cart", 1), (2, 8, "view", 3)]
WEIGHTS = {"buy": 10, "cart": 3, "view": 0}


def write_event_log(name="event", last_column="other", rows=EVENTS):
    return write_rows([("user", "item", name, last_column), *rows])


@pytest.mark.parametrize(
    ("column", "event_types"),
    [
        ("type", EVENT_TYPES),
        ("step", EVENT_TYPES),
        ("kind", np.tile(["seen", "saved", "paid"], 40)),
        ("Type", np.tile(["1", "2", "4"], 40)),
    ],
)
def test_event_column_with_a_generic_name_requires_weights(column, event_types):
    path = write_frame(LOG.assign(**{column: event_types}))
    assert f"'{column}' holds 3 event types" in get_log_error(path)
    events = read_log(path, events=dict(zip(event_types[:3].tolist(), [0, 3, 10], strict=True)))
    assert events.values.tolist() == [3, 10] * 40
    assert len(read_log(path, columns={"event": None})) == 120


@pytest.mark.parametrize("id_column", ["user_id", "item_id"])
def test_user_or_item_attribute_is_not_an_event_type(id_column):
    events = read_log(
        write_frame(LOG.assign(type=np.where(LOG[id_column] % 2, "basic", "premium")))
    )
    assert (len(events), "event" in events.detected_schema) == (120, False)


@pytest.mark.parametrize("name", ["event", "Event Type", "action", "behavior_type"])
def test_multiple_event_types_require_weights(name):
    message = get_load_error(write_event_log(name), feedback="implicit")
    assert "`events: {view: 1, buy: 1, cart: 1}`" in message
    assert "`columns: {event: null}`" in message
    records = read_records(write_event_log(name), feedback="implicit", columns={"event": None})
    assert (records.values.tolist(), records.event_type_bits) == ([1] * 4, None)


def test_value_is_event_weight_times_row_weight():
    records = read_records(write_event_log(), feedback="implicit", events=WEIGHTS)
    assert records.values.tolist() == [0, 10, 3, 0]
    assert (records.event_type_bits.tolist(), records.event_type_bits.dtype) == (
        [4, 1, 2, 4],
        np.uint32,
    )
    assert records.select_rows(records.values > 0).event_type_bits.tolist() == [1, 2]
    records = read_records(
        write_event_log(last_column="quantity"), feedback="implicit", events=WEIGHTS
    )
    assert records.values.tolist() == [0, 20, 3, 0]


def test_event_column_may_be_positional_or_numeric():
    settings = {"feedback": "implicit", "columns": {"user": 1, "item": 2, "event": 3}}
    assert read_records(write_rows(EVENTS), events=WEIGHTS, **settings).values.tolist() == [
        0,
        10,
        3,
        0,
    ]
    frame = pd.DataFrame({"user": range(32), "item": 1, "action": np.arange(32.0)})
    frame.to_parquet("log.parquet")
    records = read_records("log.parquet", feedback="implicit", events=dict.fromkeys(range(32), 1))
    assert records.event_type_bits.tolist() == [1 << index for index in range(32)]


def test_warn_only_counts_event_types_without_raising():
    records = read_records(write_event_log(), warn_only=True, feedback="implicit")
    assert records.event_type_counts == {"view": 2, "buy": 1, "cart": 1}
    assert "3 event types" in records.notes[0]


def test_single_event_type_and_explicit_feedback_need_no_weights():
    assert len(load_test_dataset(write_event_log(rows=EVENTS[::3]), feedback="implicit")) == 2
    assert len(load_test_dataset(write_event_log(last_column="rating"))) == 3


def test_invalid_event_columns_are_rejected():
    settings = {"feedback": "implicit", "events": {"buy": 1, "view": 1}}
    assert "no weight to 'cart'" in get_load_error(write_event_log(), **settings)
    assert "no column looks like the event type" in get_load_error(
        write_event_log("what"), **settings
    )
    assert "could each be the event" in get_load_error(
        write_event_log(last_column="action"), **settings
    )
    assert "line 3: the event type is empty" in get_load_error(
        write_event_log(rows=[EVENTS[0], (1, 2, "", 1)]), **settings
    )


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"events": {"a": 1}}, "needs `feedback: implicit`"),
        ({"feedback": "implicit", "events": {"a": -1}}, "events.a"),
        ({"feedback": "implicit", "events": {"a": 0}}, "every weight in `events` is 0"),
        ({"feedback": "implicit", "events": dict.fromkeys(range(33), 1)}, "at most 32"),
        ({"feedback": "implicit", "events": {"a": 1}, "columns": {"event": None}}, "remove one"),
        ({"layout": "lists", "feedback": "explicit"}, "holds no ratings"),
        ({"layout": "lists", "columns": {"user": 2}}, "does not apply"),
    ],
)
def test_conflicting_settings_are_rejected(settings, expected_message):
    with pytest.raises(cfbench.InputError, match=expected_message):
        DataSettings.from_raw({"path": "a", **settings}, "data")
