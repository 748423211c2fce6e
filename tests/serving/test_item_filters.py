"""The `only` and `exclude` filters, and the files of item ids that they read."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cfbench
from cfbench.data.catalogue import join_item_details, read_item_ids
from cfbench.testing import make_example_ratings
from tests.data.samples import write_rows, write_workbook, write_zip
from tests.serving.support import get_item_ids

USER = "0"
ID_LISTS = [
    ["Monsters, Inc.", "Up", "Scary Movie"],
    ["a,1", "b,2"],
    ["a;b", "c|d"],
    ["PK100", "PK101"],
    ["PAR100"],
    ["{7F-A1}", "007"],
    [],
]


@pytest.fixture(scope="module")
def model():
    ratings = make_example_ratings()
    return cfbench.fit("rp3beta", data=ratings.assign(item="b" + ratings["item"]))


@pytest.fixture(params=["top", "recommend"])
def list_items(request, model):
    if request.param == "top":
        return lambda **options: [item for item, _ in model.top(USER, 5, **options)]
    return lambda **options: model.recommend(USER, 5, **options)["item"].tolist()


@pytest.mark.parametrize(
    "convert",
    [
        lambda top: top,
        lambda top: top[:],
        lambda top: [(item,) for item, _ in top],
        lambda top: np.array([[item] for item, _ in top]),
        lambda top: (item for item, _ in top),
        lambda top: pd.Series(dict(top)).index,
        lambda top: pd.DataFrame({"sku": list(dict(top))}),
    ],
)
def test_filters_accept_any_collection_of_ids(model, list_items, convert):
    top = model.top(USER, 3)
    assert list_items(only=convert(top)) == list(dict(top))
    assert list_items(exclude=convert(top)) == list(dict(model.top(USER, 8)))[3:]


@pytest.mark.parametrize(
    "value",
    [
        [{"item": "b3"}],
        {"b3": False},
        [("b3", "recalled")],
        np.ones(80, bool),
        [0.25],
        object(),
        pd.Series(["b3", "b3"]).value_counts(),
    ],
)
def test_filters_reject_other_types(list_items, value):
    with pytest.raises(cfbench.InputError, match="exclude: expected"):
        list_items(exclude=value)


def test_string_filter_is_a_known_id_or_else_a_path(list_items):
    first_item, second_item, *_ = list_items()
    with pytest.raises(cfbench.InputError, match="neither an item of the model nor a file"):
        list_items(exclude="oos.txt")
    for name in (first_item, "oos.txt"):
        Path(name).write_text(second_item)
    assert list_items(only=first_item) == [first_item]
    assert list_items(only=Path(first_item)) == list_items(only="oos.txt") == [second_item]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("code,reason\nb3,recalled\n", "'b3,recalled' is not an id"),
        ("b5\nb3 recalled\n", "'b3 recalled' is not an id"),
        ("B3\nB5\n", "knows none of its 2 ids"),
    ],
)
def test_malformed_filter_file_is_rejected(list_items, content, expected_message):
    Path("items.csv").write_text(content)
    with pytest.raises(cfbench.InputError, match=expected_message):
        list_items(exclude="items.csv")


def test_ignored_columns_of_a_filter_table_are_reported(cli, model, list_items):
    first_item = list_items()[0]
    Path("stock.csv").write_text(f"sku,in_stock\n{first_item},0\n")
    with pytest.warns(UserWarning, match="'in_stock'"):
        assert first_item not in list_items(exclude="stock.csv")
    model.save("model")
    assert "'in_stock'" in cli("recommend", "model", "--user", USER, "--only", "stock.csv").err


@pytest.mark.parametrize("ids", ID_LISTS)
@pytest.mark.parametrize("header", ["", "item_id\n"])
def test_read_item_ids_reads_one_id_per_line(ids, header):
    lines = header + "".join(f"{line}\r\n" for line in ids)
    Path("ids.gz").write_bytes(gzip.compress(lines.encode("utf-16")))
    quoted_lines = header + "\n".join(f'"{line}"' for line in ids)
    paths = [write_rows(lines), "ids.gz", write_rows(quoted_lines, "quoted.csv")]
    if ids:
        paths += [write_zip({"a": lines}), write_workbook({"a": [[item] for item in ids]})]
    for path in paths:
        assert read_item_ids(path)[0].to_pylist() == ids


@pytest.mark.parametrize(
    "table", ['title,movieId\n"A, B",1\nC,2\n', "1::A, B::x\n2::C::y\n", "1,A\n2,C\n", "1\tA\n2\tC"]
)
def test_read_item_ids_finds_the_item_column_of_a_table(table):
    assert read_item_ids(write_rows(table))[0].to_pylist() == ["1", "2"]


def test_catalogue_uses_the_training_item_column_name():
    write_rows("id,Stock Code,item\n1,a,Tea\n2,b,Ale\n")
    assert read_item_ids("file.csv", "stock_code")[0].to_pylist() == ["a", "b"]
    table, missing_count = join_item_details(
        pa.table({"item": ["b", "c"]}), "item", "file.csv", "StockCode"
    )
    assert table.to_pydict() == {"item": ["b", "c"], "id": ["2", ""], "item item": ["Ale", ""]}
    assert missing_count == 1


@pytest.mark.parametrize("name", ["rp3beta", "auto-rank", "baseline-als"])
def test_top_and_recommend_apply_the_same_filters(ratings, name):
    model, user = cfbench.fit(name, data=ratings), ratings["user"].mode()[0]
    only, exclude = [str(item) for item in range(0, 80, 2)], get_item_ids(model.top(user, 3))
    top_items = get_item_ids(model.top(user, 8, only=[*only, "unknown item"], exclude=exclude))
    assert top_items == model.recommend(user, 8, only=only, exclude=exclude)["item"].tolist()
    assert len(top_items) == 8
    assert set(top_items) <= set(only) - set(exclude)
    assert get_item_ids(model.top(user, only=top_items[0])) == top_items[:1]
    assert model.top(user, only=[]) == []


@pytest.mark.parametrize(
    "content",
    [
        "3\n5\n\n7\nx\n",
        "item,\n3,\n5,\n7,\n",
        "movieId\r\n3\r\n5\r\n7",
        "title,item_id\na,3\nb,5\nc,7\n",
    ],
)
def test_only_and_exclude_options_read_id_files(cli, ratings, content):
    model = cfbench.fit("rp3beta", data=ratings, save_to="model")
    Path("some.csv").write_bytes(content.encode("utf-8-sig"))
    Path("five.txt").write_text("5")
    cli("recommend", "model", "--only", "some.csv", "--exclude", "five.txt", "-o", "top.csv")
    assert set(pd.read_csv("top.csv")["item"]) == {3, 7}
    assert set(model.recommend(only=np.array([3, 5.0]))["item"]) == {"3", "5"}
    assert "has a user column" in cli.run_refused("recommend", "model", "--exclude", "ratings.csv")
    assert "leave none" in cli.run_refused(
        "recommend", "model", "--only", "five.txt", "--exclude", "five.txt"
    )
