import numpy as np
import pytest

from tests.data.samples import (
    EVENT_TYPES,
    LOG,
    get_log_error,
    read_log,
    write_frame,
)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"date_format": "%Y"}, "`date_format` has no effect"),
        ({"date_format": "%Y", "layout": "lists"}, "`date_format` has no effect"),
        ({"time_outliers": "keep"}, "`time_outliers` has no effect"),
        ({"scale": [1, 5]}, "`scale` has no effect"),
        ({"columns": {"time": "day"}}, "120 of its times cannot be read"),
    ],
)
def test_unused_setting_is_rejected(settings, expected_message):
    path = write_frame(LOG.drop(columns="timestamp").assign(day="Weekday"))
    assert expected_message in get_log_error(path, **settings)


def test_inapplicable_settings_raise_or_add_a_note():
    frame = LOG.assign(rating=np.tile([1, 3, 5], 40), event=EVENT_TYPES)
    path = write_frame(frame)
    assert "needs `feedback: implicit`" in get_log_error(
        path, feedback="explicit", columns={"rating": None}
    )
    assert "cannot be read" in get_log_error(path, feedback="explicit", date_format="%d/%m/%Y")
    assert "is ignored" in read_log(path, feedback="explicit", columns={"event": "event"}).notes[0]
    LOG.to_parquet("log.parquet")
    assert "`encoding` has no effect on Parquet" in get_log_error("log.parquet", encoding="cp1252")
