import numpy as np
import pytest

from tests.data.samples import (
    EXPECTED_RATINGS,
    HEADER,
    IMPLICIT_OPTIONS,
    IS_THIRD_ROW,
    LOG,
    ROWS,
    extract_option,
    get_load_error,
    read_log,
    write_frame,
    write_rows,
)
from tests.support import load_test_dataset, to_rows


def make_rating_rows(values):
    return [
        HEADER[:3],
        *((u, i, v) for (u, i, _), v in zip(ROWS, np.resize(values, 120), strict=True)),
    ]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("null_token", ["NA", "NULL", r"\N", "None", "nan"])
def test_null_token_id_is_rejected_until_declared_missing(cli, null_token, axis):
    null_rows = [(null_token, n, 3) if axis == 0 else (n, null_token, 3) for n in range(1, 9)]
    message = get_load_error(write_rows([HEADER[:3], *ROWS, *null_rows]))
    assert f"line 122: the {HEADER[axis]} id '{null_token}'" in message
    suggested_setting = message.rpartition("set `")[2].rstrip("`")
    stderr = cli.run(f"data:\n  path: file.csv\n  {suggested_setting}\nmodels: [mode]").err
    assert "120 ratings" in stderr
    assert to_rows(load_test_dataset("file.csv", missing=[null_token])) == EXPECTED_RATINGS


def test_numeric_sentinels_and_null_tokens_among_string_ids_are_valid_ids():
    assert len(load_test_dataset(write_rows([HEADER[:3], *ROWS, (0, 0, 3)]), missing=[0])) == 121
    assert (
        len(load_test_dataset(write_rows([HEADER[:3], *ROWS, ("NA", 1, 3), ("UK", 1, 3)]))) == 122
    )


def test_missing_ids_drops_rows_and_missing_does_not(cli):
    path = write_frame(LOG.assign(user_id=LOG["user_id"].mask(IS_THIRD_ROW, 0)))
    events = read_log(path, missing=[0])
    assert len(events) == 120
    assert "`missing_ids`" in events.notes[0]
    events = read_log(path, missing_ids=[0])
    assert (len(events), events.dropped_counts["missing"], events.notes) == (80, 40, [])
    assert "40 missing" in cli("data", "info", path, *IMPLICIT_OPTIONS, "--missing-ids", "0").out
    assert "[00]` matches no user" in read_log(path, missing_ids=["00"]).notes[0]


def test_missing_ids_matches_float_formatted_ids():
    path = write_frame(LOG.assign(user_id=LOG["user_id"].mask(IS_THIRD_ROW, 0).astype(float)))
    assert len(read_log(path, missing_ids=[0])) == 80


def test_missing_ids_accepts_the_empty_id(cli):
    path = write_frame(LOG.assign(user_id=LOG["user_id"].astype(str).mask(IS_THIRD_ROW, "")))
    assert "40 missing" in cli("data", "info", path, *IMPLICIT_OPTIONS, "--missing-ids", "").out


@pytest.mark.parametrize("column", ["user_id", "item_id"])
@pytest.mark.parametrize("placeholder", ["(not set)", "unbekannt", "--"])
def test_frequent_placeholder_among_numeric_ids_is_rejected(cli, column, placeholder):
    path = write_frame(
        LOG.assign(**{column: LOG[column].astype(str).mask(IS_THIRD_ROW, placeholder)})
    )
    message = cli.run_refused("init", path, *IMPLICIT_OPTIONS, "--invalid", "drop")
    assert f"line 2: the {column[:4]} id '{placeholder}'" in message
    info = cli(
        "data", "info", path, *IMPLICIT_OPTIONS, *extract_option(message, "--missing-ids")
    ).out
    assert "40 missing" in info


@pytest.mark.parametrize("ids", [["POST"], ["034545104X"] * 40, ["POST", "85123A"] * 20])
def test_other_non_numeric_ids_are_accepted(ids):
    items = [*ids, *LOG["item_id"][len(ids) :]]
    assert len(read_log(write_frame(LOG.assign(item_id=items)))) == 120


@pytest.mark.parametrize(
    ("sentinel", "ratings"),
    [
        (-1, range(1, 11)),
        (-1, range(11)),
        (-999, [-2, -1, 0, 1, 2]),
        (99, [-9.5, -3.2, 0.4, 8.8]),
        (255, range(0, 101, 10)),
        (9, range(1, 6)),
        (88, range(1, 6)),
        (0, [3, 4, 5]),
        (0, [1, 2, 3, 3, 4, 4, 5, 5]),
    ],
)
def test_rating_sentinel_requires_missing_or_scale(cli, sentinel, ratings):
    values = np.resize([*ratings, *[sentinel] * (len(ratings) // 2)], 120)
    assert f"`missing: [{sentinel}]`" in get_load_error(write_rows(make_rating_rows(values)))
    assert f"`missing: [{sentinel}]`" in cli("data", "info", "file.csv").out
    dataset = load_test_dataset("file.csv", missing=[sentinel])
    assert dataset.values.tolist() == values[values != sentinel].tolist()
    assert dataset.dropped_counts["missing"] == (values == sentinel).sum()
    assert len(load_test_dataset("file.csv", scale=[values.min(), values.max()])) == 120


@pytest.mark.parametrize(
    "values",
    [
        [3], [0, 0, 0, 1], [-1, 1], [-1, 0, 0, 1], [0, 0, 0, 1, 2], [-1, 0, 1, 2], range(6),
        range(101), range(-10, 11), [0, 25, 50, 75, 100], [-2, -1, 0, 0, 0, 1, 2],
        [0, 0, *[6, 7, 8, 9] * 30], [1000, *[1, 2, 3, 4, 5] * 24], np.linspace(-0.01, 5, 120),
    ],
)  # fmt: skip
def test_valid_rating_distributions_have_no_sentinel(values):
    assert len(load_test_dataset(write_rows(make_rating_rows(values)))) == 120
    assert len(load_test_dataset(write_rows(make_rating_rows(values)[1:]))) == 120


def test_missing_accepts_strings_and_a_second_sentinel_is_detected():
    write_rows(make_rating_rows([1, 2, 3, 4, 5, "?", -1, 99]))
    assert "`missing: ['?']`" in get_load_error("file.csv")
    assert "`missing: ['?', 99]`" in get_load_error("file.csv", missing="?")
    assert len(load_test_dataset("file.csv", missing=["?", "99.0", -1])) == 75
