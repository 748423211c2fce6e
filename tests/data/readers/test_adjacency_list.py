import gzip
from pathlib import Path

import pytest

from cfbench.data.readers import byte_source
from tests.data.samples import (
    format_rows,
    get_load_error,
    read_records,
    write_rows,
    write_workbook,
    write_zip,
)

LISTS = [("0", "7", "007", "9"), ("1",), ("2", "9"), ("0", "8", "7"), ("3", "5", "6")]
PAIRS = [(user, item) for user, *items in LISTS for item in items]


def get_id_pairs(records):
    return [records.get_id_pair(row) for row in range(len(records.values))]


def format_nested_lists(user_separator, item_separator, template="{}"):
    return "".join(
        f"{user}{user_separator}{template.format(item_separator.join(items))}\n"
        for user, *items in LISTS
    )


LIST_FORMATS = {
    **{
        f"separated by {separator!r}": format_rows(LISTS, separator)
        for separator in (" ", "  ", "\t", ",", ", ", "::")
    },
    "trailing spaces and CRLF": format_rows(LISTS, " ").replace("\n", " \r\n\r\n"),
    "no final newline": format_rows(LISTS, " ").strip(),
    "BOM and comments": "\ufeff# users, items\n\n" + format_rows(LISTS, " "),
    "a header": "user_id,items\n" + format_rows(LISTS),
    "a title and a header": "Export of 2024\n\nuser,items\n" + format_rows(LISTS),
    "a space, then commas": format_nested_lists(" ", ", "),
    "padded": format_rows([(*row, *[""] * (4 - len(row))) for row in LISTS]),
    "quoted": format_rows([[f'"{cell}"' for cell in row] for row in LISTS]),
    "a tab, then commas": format_nested_lists("\t", ","),
    "a comma, then spaces": "user,items\n" + format_nested_lists(",", " "),
    "Python list literals": format_nested_lists(",", ", ", '"[{}]"'),
}


@pytest.mark.parametrize("chunk_bytes", [8, 1 << 20])
@pytest.mark.parametrize("case", LIST_FORMATS)
def test_adjacency_lists_are_read_in_order(case, chunk_bytes, monkeypatch):
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", chunk_bytes)
    Path("file.txt").write_bytes(LIST_FORMATS[case].encode())
    records = read_records("file.txt", layout="sequences")
    assert get_id_pairs(records) == PAIRS
    assert records.timestamps is None
    assert records.values.tolist() == [1] * len(PAIRS)


def test_adjacency_lists_are_read_from_gzip_zip_and_excel():
    Path("file.gz").write_bytes(gzip.compress(format_rows(LISTS, " ").encode()))
    for path in ("file.gz", write_zip({"a.txt": format_rows(LISTS)}), write_workbook({"a": LISTS})):
        assert get_id_pairs(read_records(path, layout="lists")) == PAIRS


def test_ids_may_contain_spaces():
    records = read_records(write_rows("Ann Lee,Toy Story,Up\nBo,Up\n"), layout="lists")
    assert get_id_pairs(records) == [("Ann Lee", "Toy Story"), ("Ann Lee", "Up"), ("Bo", "Up")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "is empty"),
        ("2 7 8\n1 9\n" * 5, "starts with its number of items"),
        ("1\n2\n", "no line has an item"),
        ("1,2,3\n\n,4,5\n", "line 3: the user id is empty"),
        ('1,2,3\n2,"4,5\n3,1\n', "line 2: a quote is never closed"),
        ("user,item,rating\n1,2,3\n", "Remove `layout`"),
    ],
)
def test_invalid_adjacency_lists_are_rejected(content, expected_message):
    assert expected_message in get_load_error(write_rows(content), layout="lists")


def test_ragged_rows_error_suggests_the_lists_layout():
    for max_length in (4, 9):
        rows = [(user, *range(user % max_length + 1)) for user in range(40)]
        assert "`layout: lists`" in get_load_error(write_rows(rows))
    assert "`layout: lists`" in get_load_error(
        write_rows([("user", "item"), *rows]), feedback="implicit"
    )


@pytest.mark.parametrize(
    ("name", "row_count"),
    [("lists/electronics-test.txt.gz", 4044), ("sequences/beauty.txt.gz", 198_502)],
)
def test_published_adjacency_lists_match_a_reference_parser(find_real_data, name, row_count):
    with gzip.open(find_real_data(name), "rt") as lines:
        expected = [(user, item) for user, *items in map(str.split, lines) for item in items]
    records = read_records(find_real_data(name), layout="lists")
    users, items = (
        records.user_ids.take(records.user_indices),
        records.item_ids.take(records.item_indices),
    )
    assert list(zip(users.to_pylist(), items.to_pylist(), strict=True)) == expected
    assert len(expected) == row_count
