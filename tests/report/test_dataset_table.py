import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import cfbench
from cfbench.report.dataset_table import make_density_cell
from cfbench.results.reader import compute_record_checksum
from tests.report.helpers import build_report_from
from tests.support import DAY, ROOT, generate_orders

MIN_COUNTS = {"user": 6, "item": 9}


def get_rows(directory="results"):
    table = build_report_from(directory).dataset_table
    texts = ([cell.text for cell in row] for row in table.rows)
    return {name: dict(zip(table.headers[1:], row, strict=True)) for name, *row in texts}


def filter_k_core(frame, train_index):
    """Drop users and items until each has `MIN_COUNTS` distinct pairs among `train_index`."""
    while True:
        pairs = frame[frame.index.isin(train_index)].drop_duplicates(["user", "item"])
        masks = [frame[c].map(pairs[c].value_counts()) >= n for c, n in MIN_COUNTS.items()]
        if (is_retained := masks[0] & masks[1]).all():
            return frame
        frame = frame[is_retained]


def select_expected_rows(events, split_name):
    if split_name == "back-test":
        ends = [events["time"].max() - index * 30 * DAY for index in range(2)]
        folds = [
            filter_k_core(
                events[events["time"] <= end], events.query(f"time <= {end - 30 * DAY}").index
            )
            for end in ends
        ]
        return events.loc[folds[0].index.union(folds[1].index)]
    train = {"date": events.query("time < 1e9"), "predefined": events.query("not is_test")}
    rows = filter_k_core(events, train.get(split_name, events).index)
    is_merged = split_name in ("random", "predefined")
    return rows.drop_duplicates(["user", "item"]) if is_merged else rows


@pytest.mark.parametrize(
    ("split_name", "split"),
    [
        ("random", "random"),
        ("predefined", {"kind": "predefined", "test": "test.csv"}),
        ("leave-last-out", "leave-last-out"),
        ("date", {"kind": "temporal", "at": "2001-09-09T01:46:40"}),
        ("back-test", {"kind": "temporal", "folds": 2, "period": "30d"}),
    ],
)
def test_statistics_equal_a_pandas_count_after_filtering(split_name, split):
    events = generate_orders()
    events["time"] += 10**9 - int(events["time"].quantile(0.7))
    events["is_test"] = events.groupby(["user", "item"]).ngroup() % 5 == 0
    columns = ["user", "item", "time"]
    events.query("is_test")[columns].to_csv("test.csv", index=False)
    train = events.query("not is_test") if split_name == "predefined" else events
    train[columns].to_csv("log.csv", index=False)
    data = {"path": "log.csv", "feedback": "implicit"}
    data |= {f"min_{entity}_ratings": count for entity, count in MIN_COUNTS.items()}
    cfbench.run({"data": data, "split": split, "models": "popular"}, out="results")

    rows = select_expected_rows(events, split_name)
    users, items = rows["user"].nunique(), rows["item"].nunique()
    pairs = rows.groupby(["user", "item"]).ngroups
    assert users < events["user"].nunique()
    assert get_rows()["log"] == {
        "users": f"{users:,}",
        "items": f"{items:,}",
        **({"events": f"{len(rows):,}"} if len(rows) > pairs else {}),
        "interactions": f"{pairs:,}",
        "density": f"{100 * pairs / (users * items):#.3g}%",
        "per user": f"{pairs / users:.1f}",
        "per item": f"{pairs / items:.1f}",
    }
    note = build_report_from().dataset_table.note
    assert "log: after filtering to at least 6 per user and 9 per item" in note
    assert ("in train" in note) == (split_name not in ("random", "leave-last-out"))


@pytest.mark.parametrize(
    ("version", "name", "expected"),
    [
        (1, "ratings", ["40", "30", "200", "16.7%", "5.0", "6.7"]),
        (2, "ratings", ["70", "50", "600", "17.1%", "8.6", "12.0"]),
        (3, "events", ["80", "40", "900", "–", "–", "–", "–"]),
    ],
)
def test_old_formats_show_only_the_recorded_counts(version, name, expected):
    rows = get_rows(ROOT / f"tests/fixtures/format-{version}/results")
    assert list(rows[name].values()) == expected


def test_format_3_counts_before_a_temporal_filter_are_missing():
    [source] = ROOT.glob("tests/fixtures/format-3/results/events-*")
    path = shutil.copytree(source, Path("results/events")) / "run.json"
    record = json.loads(path.read_text("utf-8"))
    record["experiment"]["data"][0]["min_user_ratings"] = 5
    path.write_text(json.dumps(record | {"checksum": compute_record_checksum(record)}))
    assert set(get_rows()["events"].values()) == {"–"}
    assert "did not record" in build_report_from().dataset_table.note


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((1, 1, 1), "100%"), ((9999, 1000, 100), "10.0%"), ((5, 10**4, 10**4), "0.00000500%")],
)
def test_density_has_three_significant_digits(counts, expected):
    assert make_density_cell(*counts).text == expected


def test_datasets_file_is_escaped_and_an_edited_one_is_not_replaced(cli, ratings, monkeypatch):
    monkeypatch.setattr("cfbench.report.render.render_plot", lambda *_: b"")
    cli.run("data: {path: ratings.csv, name: a_b & 5%}\nmodels: [mode]")
    cli("report", "results", "--format", "latex")
    path, counts = Path("results/datasets.tex"), pd.read_csv("ratings.csv").nunique()
    assert rf"a\_b \& 5\% & {counts['user']} & {counts['item']} & " in path.read_text("utf-8")
    path.write_text("Edited")
    assert "datasets.tex exists" in cli.run_refused("report", "results", "--format", "latex")
