"""Each text, JSON and Parquet variant gives the same ratings, or an error naming the cause."""

import csv
import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfbench
from cfbench.data.readers import byte_source
from cfbench.data.readers.delimited import DelimitedTable
from tests.support import load_test_dataset, to_rows

ROWS = [
    ("u1", "b0", 4.5), ("zoë", "b1", 1.0), ("007", "b0", 2.5), ("7", "-x", 3.0),
    ("NA", "null", 5.0), ("1e5", "b1", 0.0), ("u1", "-x", -2.0), ("7", "b0", 3.25),
]  # fmt: skip
HEADER = ("user_id", "business_id", "stars")


def format_table(separator=",", header=HEADER, rows=ROWS, line_ending="\n"):
    lines = [header, *rows] if header else rows
    return "".join(separator.join(map(str, line)) + line_ending for line in lines)


def write_file(content, name="file.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def format_with_review(review):
    return format_table(header=(*HEADER, "text"), rows=[(*row, review) for row in ROWS])


def to_parquet_bytes(frame):
    buffer = io.BytesIO()
    frame.to_parquet(buffer)
    return buffer.getvalue()


EQUIVALENT_FILES = {
    **{f"separator {s!r}": format_table(s) for s in [",", "\t", ";", "|", "::", " ", "   "]},
    **{f"no header {s!r}": format_table(s, header=None) for s in [",", "\t", ";", "|", "::", "  "]},
    "decimal commas": format_table(";").replace(".", ","),
    "decimal commas, no header": format_table(";", header=None).replace(".", ","),
    "quoted decimal commas": format_table(
        rows=[(u, i, f'"{r}"'.replace(".", ",")) for u, i, r in ROWS]
    ),
    "CRLF": format_table(line_ending="\r\n"),
    "CR": format_table(line_ending="\r"),
    "mixed line endings": format_table().replace("5\n", "5\r\n").replace("0\n", "0\r"),
    "no final newline": format_table().rstrip(),
    "byte-order mark": "\ufeff" + format_table(),
    "UTF-16": format_table("\t").encode("utf-16"),
    "UTF-32": format_table().encode("utf-32"),
    "gzip": gzip.compress(format_table().encode()),
    "Parquet": to_parquet_bytes(pd.DataFrame(ROWS, columns=HEADER).astype({"user_id": "category"})),
    "JSON lines": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS),
    "other names": format_table(header=("User-ID", "ISBN", "Book-Rating")),
    "spaced names": format_table(header=(" USER ", "movie Id", "Score")),
    "other order": format_table(
        header=("x", "rating", "item", "userId"), rows=[(1, *r[::-1]) for r in ROWS]
    ),
    "empty rows": format_table(line_ending="\n\n,,\n  \n"),
    "title": "My ratings, exported today,,\n\n" + format_table(),
    "title containing column names": "user item rating export\n" + format_table(),
    "title, no header": "Export\n" + format_table(header=None),
    "spaces around values": format_table(" , ", line_ending=" \n"),
    "aligned columns": format_table("    ", line_ending="  \n  "),
    "trailing separator": format_table(line_ending=",\n"),
    "trailing separator below the header": format_table(rows=[])
    + format_table(header=None, line_ending=",\n"),
    "everything quoted": format_table(rows=[[f'"{v}"' for v in row] for row in ROWS]),
    "review text": format_with_review('"Fine, ""really"".\nWould return; maybe"'),
    "review with a stray quote": format_with_review('a 12" pizza'),
    "review that starts with a quote": format_with_review('"Great" place'),
    "review in a legacy encoding": format_with_review("caf?").encode().replace(b"?", b"\xe9"),
}


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_format_variants_give_identical_ratings(case):
    assert to_rows(load_test_dataset(write_file(EQUIVALENT_FILES[case]))) == ROWS


def test_encoding_setting_decodes_cp1252():
    assert (
        to_rows(load_test_dataset(write_file(format_table().encode("cp1252")), encoding="cp1252"))
        == ROWS
    )


def test_columns_are_selected_by_position_or_name():
    reversed_rows = [row[::-1] for row in ROWS]
    positions = {"user": 3, "item": 2, "rating": 1}
    for header in (None, ("a", "b", "c")):
        path = write_file(format_table(header=header, rows=reversed_rows))
        assert to_rows(load_test_dataset(path, columns=positions)) == ROWS
    path = write_file(format_table(header=("grade", "2019", "007"), rows=reversed_rows))
    assert (
        to_rows(load_test_dataset(path, columns={"user": "007", "item": "2019", "rating": "Grade"}))
        == ROWS
    )


def test_json_field_types_may_vary_between_lines():
    lines = ['{"user": 1, "item": "a", "rating": 4}', '{"user": "x", "item": 7, "rating": 2.5}']
    assert to_rows(load_test_dataset(write_file("\n".join(lines)))) == [
        ("1", "a", 4),
        ("x", "7", 2.5),
    ]


@pytest.mark.parametrize(
    "case", ["separator ','", "no header '::'", "review text", "CRLF", "title"]
)
def test_well_formed_files_use_the_fast_path(case, monkeypatch):
    monkeypatch.setattr(DelimitedTable, "_parse_with_csv", lambda *_: pytest.fail("slow path"))
    assert to_rows(load_test_dataset(write_file(EQUIVALENT_FILES[case]))) == ROWS


def replace_line(line, replacement, content=None):
    lines = (content or format_table()).splitlines()
    lines[line - 1] = replacement
    return "\n".join(lines) + "\n"


INVALID_FILES = {
    "text rating": (
        replace_line(4, "a,b,four"),
        ["line 4", "'four'", "only such row", "invalid: drop"],
    ),
    "infinite rating": (replace_line(3, "a,b,inf"), ["line 3", "finite"]),
    "overflowing rating": (replace_line(3, "a,b,1e999"), ["line 3", "finite"]),
    "two invalid rows": (
        replace_line(3, "a,b,", replace_line(7, "c,d,NaN")),
        ["line 3", "only such row, among 2 invalid"],
    ),
    "empty id": (replace_line(5, " ,b,4"), ["line 5", "user id is empty"]),
    "truncated row": (replace_line(9, "a,b"), ["line 9", "too few values"]),
    "row too long": (replace_line(2, "a,b,4,5"), ["line 2", "too many"]),
    "invalid first row, no header": (
        replace_line(1, "u1,b0,five", format_table(header=None)),
        ["line 1", "'five'"],
    ),
    "short first row, no header": (
        replace_line(1, "u1,b0", format_table(header=None)),
        ["line 1", "too few values"],
    ),
    "line after line breaks": (format_with_review('"a\nb"').replace("2.5", "x"), ["line 6", "'x'"]),
    "unclosed quote": (
        replace_line(4, 'a,b,4,"oops', format_with_review("ok")),
        ["line 4", "never closed"],
    ),
    "quote closed by another row": (
        replace_line(4, 'a,b,4,"oops', format_with_review('"ok"')),
        ["line 4", "quote"],
    ),
    "unclosed on the last line": (
        format_with_review("ok") + 'a,b,4,"oops',
        ["line 10", "never closed"],
    ),
    "cp1252 ids": (format_table().encode("cp1252"), ["line 3", "`encoding`"]),
    "UTF-16 without a BOM": (format_table().encode("utf-16-le"), ["`encoding`"]),
    "two rating columns": (
        format_table(header=(*HEADER, "rating"), rows=[(*row, 1) for row in ROWS]),
        ["'stars' and 'rating'", "'user_id', 'business_id'", "`columns`"],
    ),
    "no rating column": (
        format_table(header=("user", "item", "x")),
        ["'user', 'item', 'x'", "`columns`"],
    ),
    "unknown names": (
        format_table(header=("who", "what", "how")),
        ["'who', 'what', 'how'", "`columns`"],
    ),
    "thousands": ('user,item,rating\na,b,"1,234"\n', ["line 2", "thousands"]),
    "empty": ("", ["empty"]),
    "blank": ("\n \n", ["empty"]),
    "header only": (format_table(rows=[]), ["no rows"]),
    "one column": ("a\nb\n", ["no columns"]),
    "long line": (
        format_table() + "x" * (byte_source.MAX_LINE_BYTES + 1) + "\n",
        ["line 10", "limit"],
    ),
    "truncated gzip": (gzip.compress(format_table().encode())[:-12], ["truncated"]),
    "truncated Parquet": (EQUIVALENT_FILES["Parquet"][:-20], ["Parquet"]),
    "truncated JSON": (EQUIVALENT_FILES["JSON lines"][:-9], ["line 8", "JSON"]),
    "truncated JSON array": ('[\n {"user": 1}', ["not a complete JSON array"]),
    "spreadsheet": (b"PK\x03\x04....", ["CSV"]),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_errors_name_the_file_and_cause(cli, case):
    content, expected = INVALID_FILES[case]
    Path("experiment.yaml").write_text(f"data: {{path: {write_file(content)}}}\nmodels: [mode]")
    message = cli.run_refused("run", "experiment.yaml")
    assert all(part in message for part in ["file.csv", *expected]), message


def test_missing_file_and_empty_directory_are_rejected(cli):
    assert "No such file" in cli.run_refused("data", "info", "nothing.csv")
    assert "not a regular file" in cli.run_refused("data", "info", ".")


def test_rating_outside_the_scale_is_rejected():
    with pytest.raises(cfbench.InputError, match=r"line 7: .*0.0 is outside `scale`.*2 such rows"):
        load_test_dataset(write_file(format_table()), scale=[1, 5])


def test_invalid_rows_can_be_dropped_and_are_counted(cli):
    write_file(
        format_table()
        + "dropped_user,b0,four\n,b0,3\ndropped_user,dropped_item\ndropped_user,b1,99\n"
    )
    dataset = load_test_dataset("file.csv", invalid="drop", scale=[-5, 5])
    assert to_rows(dataset) == ROWS
    assert "dropped_user" not in dataset.user_ids.to_pylist()
    completed = cli.run("data: {path: file.csv, invalid: drop, scale: [-5, 5]}\nmodels: [mode]")
    assert "dropped 4 invalid" in completed.err


def test_sample_input_files_are_read_correctly_or_rejected(cli, find_real_data):
    expected = to_rows(load_test_dataset(find_real_data("../inputs/clean.csv")))
    paths = sorted(find_real_data("../inputs").glob("*-*"))
    assert len(paths) >= 13
    for path in paths:
        if path.name.startswith("same-"):
            assert to_rows(load_test_dataset(path)) == expected, path.name
        else:
            assert path.name in cli.run_refused("data", "info", path)


IDS = st.text("ab7 0é-.,;|:\"'\t=", min_size=1, max_size=6).map(str.strip).filter(bool)
VALUES = st.integers(-20, 20).map(lambda n: n / 4) | st.floats(-1e6, 1e6)


@settings(max_examples=300)
@given(
    ratings=st.dictionaries(st.tuples(IDS, IDS), VALUES, min_size=1, max_size=25),
    separator=st.sampled_from(",\t;|"),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    order=st.permutations(range(4)),
    review=st.text('a,;" \n', max_size=8),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    container=st.sampled_from(["plain", "plain", "gzip", "json", "parquet"]),
    chunk_bytes=st.sampled_from([7, 64, 1 << 20]),
)
def test_generated_ratings_round_trip_through_each_format(
    monkeypatch,
    ratings,
    separator,
    line_ending,
    quoting,
    order,
    review,
    encoding,
    container,
    chunk_bytes,
):
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", chunk_bytes)
    rows = [(user, item, value) for (user, item), value in ratings.items()]
    table = [
        [line[i] for i in order] for line in [(*HEADER, "text"), *((*r, review) for r in rows)]
    ]
    buffer = io.StringIO()
    for line in table:
        if container == "json" and line is not table[0]:
            buffer.write(json.dumps(dict(zip(table[0], line, strict=True))) + line_ending)
        elif container != "json":
            csv.writer(buffer, delimiter=separator, quoting=quoting).writerow(line)
    content = buffer.getvalue().replace("\r\n", line_ending).encode(encoding)
    if container == "parquet":
        content = to_parquet_bytes(pd.DataFrame(table[1:], columns=table[0]))
    assert (
        to_rows(
            load_test_dataset(
                write_file(gzip.compress(content) if container == "gzip" else content)
            )
        )
        == rows
    )


def test_line_numbers_are_correct_across_chunks(monkeypatch):
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", 50)
    rows = [(f"u{n}", "b", "x" if n == 70 else 3, '"two\r\nlines"') for n in range(100)]
    with pytest.raises(cfbench.InputError, match="line 142: the rating 'x'"):
        load_test_dataset(
            write_file(format_table(header=(*HEADER, "text"), rows=rows, line_ending="\r\n"))
        )


def test_data_info_reports_format_and_statistics(cli):
    stdout = cli("data", "info", write_file(format_table(";", rows=[*ROWS, ROWS[0]]))).out
    for expected in [
        "semicolons",
        "business_id",
        "-2 to 5",
        "repeated pairs  1",
        "33.3%",
        "histogram",
    ]:
        assert expected in stdout
