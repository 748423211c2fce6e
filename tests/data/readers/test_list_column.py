import json
from pathlib import Path

import pandas as pd
import pytest

from cfbench.config.data import DataSettings
from cfbench.data.loading import read_events
from cfbench.data.readers import byte_source
from tests.data.samples import LOG, extract_option, get_log_error, read_log, write_frame, write_rows
from tests.support import load_test_dataset, to_rows

ARRAY_FRAME = LOG.groupby("user_id")["item_id"].agg(list).reset_index()
STRING_FRAME = ARRAY_FRAME.assign(
    item_id=[" ".join(map(str, items)) for items in ARRAY_FRAME["item_id"]]
)
EXPECTED_ROWS = [
    (str(user), str(item), 1) for user, items in ARRAY_FRAME.to_numpy() for item in items
]
ADJACENCY_TEXT = "".join(f"{user} {items}\n" for user, items in STRING_FRAME.to_numpy())


def write_typed_table(frame, suffix):
    path = f"lists.{suffix}"
    if suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    return path


@pytest.mark.parametrize("frame", [ARRAY_FRAME, STRING_FRAME], ids=["arrays", "text"])
@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_list_column_is_exploded(suffix, frame):
    path = write_typed_table(frame.assign(count=7), suffix)
    assert to_rows(read_log(path, layout="sequences")) == EXPECTED_ROWS
    assert "`layout: lists`" in get_log_error(path)


def test_dataframe_list_column_is_exploded():
    frame = ARRAY_FRAME.rename(columns={"item_id": "items"})
    assert to_rows(read_events(DataSettings(path="", layout="lists"), frame=frame)) == EXPECTED_ROWS


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_list_entries_are_not_split_and_errors_name_their_row(suffix):
    frame = pd.DataFrame({"user": list("abcd"), "item": [["x, y"], None, [], ["z", None]]})
    path = write_typed_table(frame, suffix)
    assert " 4: the item id is empty" in get_log_error(path, layout="lists")
    assert to_rows(read_log(path, layout="lists", invalid="drop")) == [
        ("a", "x, y", 1),
        ("d", "z", 1),
    ]


def test_typed_table_with_one_item_per_row_is_not_split():
    path = write_typed_table(pd.DataFrame({"user": [1, 2], "item": ["Toy Story", "Up"]}), "parquet")
    assert to_rows(read_log(path, layout="sequences")) == [("1", "Toy Story", 1), ("2", "Up", 1)]


@pytest.mark.parametrize("layout", ["rows", "sequences"])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_lists_of_objects_are_rejected_with_the_column_name(suffix, layout):
    steps = [[{"sku": item} for item in items] for items in ARRAY_FRAME["item_id"]]
    path = write_typed_table(
        pd.DataFrame({"visit": ARRAY_FRAME["user_id"], "steps": steps}), suffix
    )
    message = get_log_error(path, layout=layout, columns={"user": "visit", "item": "steps"})
    assert "'steps' holds lists of objects" in message


@pytest.mark.parametrize(
    "content",
    [
        "user_id,items,\n"
        + "".join(f"{user},{items},\n" for user, items in STRING_FRAME.to_numpy()),
        "".join(f"{user},{json.dumps(items)}\n" for user, items in ARRAY_FRAME.to_numpy()),
    ],
    ids=["trailing comma", "unquoted brackets"],
)
def test_list_delimiters_are_stripped_from_ids(content):
    assert to_rows(read_log(write_rows(content), layout="lists")) == EXPECTED_ROWS


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "frame", [ARRAY_FRAME, STRING_FRAME.assign(seen="3/25/2024 8:15:00 PM", shown="7-0 8-1")]
)
def test_extra_columns_error_suggests_a_valid_columns_option(cli, frame, has_header):
    path = write_frame(
        frame[frame.columns[:2] if has_header else frame.columns], index=True, header=has_header
    )
    options = ("--layout", "sequences", "--invalid", "drop")
    option = extract_option(cli.run_refused("data", "info", path, *options), "--columns")
    assert "120 events" in cli("data", "info", path, *options, *option).out
    columns = dict(zip(("user", "item"), option[1].split(","), strict=True))
    assert to_rows(read_log(path, layout="sequences", columns=columns)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    "title", ["Purchases by customer", "2024 export, all shops", "Shop\nExport of 2024"]
)
def test_title_line_is_skipped(title):
    events = read_log(write_rows(f"{title}\n{ADJACENCY_TEXT}"), layout="lists")
    assert to_rows(events) == EXPECTED_ROWS
    assert "skipped as a title" in events.notes[0]


def test_ambiguous_title_line_is_rejected():
    assert "line 1: 'Export 2024' could be" in get_log_error(
        write_rows(f"Export 2024\n{ADJACENCY_TEXT}"), layout="lists"
    )
    assert (
        len(read_log(write_rows(f"user items\nann 101\n{ADJACENCY_TEXT}"), layout="lists")) == 121
    )


def test_json_after_a_comment_is_not_parsed_as_adjacency_lists():
    path = write_rows("# export\n" + ARRAY_FRAME.to_json(orient="records", lines=True))
    assert "line 2: this is JSON" in get_log_error(path, layout="lists")


def test_chunk_of_blank_lines_is_skipped(monkeypatch):
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", 30)
    Path("lists.csv").write_text("n,u,items\n1,a,x y\n" + "\n" * 90 + "2,b,y z\n")
    columns = {"user": "u", "item": "items"}
    dataset = load_test_dataset("lists.csv", layout="lists", feedback="implicit", columns=columns)
    assert to_rows(dataset) == [("a", "x", 1), ("a", "y", 1), ("b", "y", 1), ("b", "z", 1)]
