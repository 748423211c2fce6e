"""Notes and marks on score tables: cold starts, filtered rows, blends and equal scores."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.results import migrations
from cfbench.results.reader import compute_record_checksum
from tests.support import ROOT, get_only_directory

DAY, START_TIMESTAMP = 86_400, 1_704_067_200
TEMPORAL_SPLIT = "split: {kind: temporal, train: 0.8, test: 0.2}\n"
LOG_DATA = "data: {path: log.csv, feedback: implicit}\n"


@pytest.fixture
def log():
    """3,000 events over 40 days, with repeats and a steady arrival of new users and items."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.choice(40 * DAY, 3000, replace=False))
    users, items = (
        rng.random(3000) ** 2 * (20 + arrival_rate * seconds / DAY) for arrival_rate in (8, 4)
    )
    frame = pd.DataFrame(
        {"user": users, "item": items, "timestamp": START_TIMESTAMP + seconds}
    ).astype(int)
    frame.to_csv("log.csv", index=False)
    return frame


def get_run_directory():
    return get_only_directory(pattern="[!.]*-??????????")


def read_record():
    return json.loads((get_run_directory() / "run.json").read_text("utf-8"))


def write_reports():
    """Return the text of the report in each format."""
    paths = [cfbench.write_report("results", format=name) for name in ("html", "md", "latex")]
    return [path.read_text("utf-8").replace(r"\%", "%") for path in paths]


def read_markdown_report():
    return cfbench.write_report("results", format="md").read_text("utf-8")


def convert_to_format_3():
    """Rewrite run.json in format 3: undo the renames of format 5 and the additions of format 4."""
    record = read_record() | {"format_version": 3}
    for path, new_keys in reversed(migrations._FORMAT_5_RENAMES.items()):
        for parent in migrations._iter_objects(record, path.split(".") if path else []):
            parent |= {old: parent.pop(new) for old, new in new_keys.items() if new in parent}
    record["data"].pop("pairs", None)
    record["data"]["dropped"]["filtered"] = 0
    for section in [*record["split"]["rows"], *record["models"]]:
        for key in ("filter", "blend") if "label" in section else ("filter", "lists"):
            section.pop(key, None)
    record["checksum"] = compute_record_checksum(record)
    (get_run_directory() / "run.json").write_text(json.dumps(record), "utf-8")


def compute_k_core(train, min_count):
    while True:
        pairs = train.drop_duplicates(["user", "item"])
        counts = [train[side].map(pairs[side].value_counts()) for side in ("user", "item")]
        if (is_retained := np.minimum(*counts) >= min_count).all():
            return train
        train = train[is_retained]


def select_known_rows(rows, train):
    return rows[rows["user"].isin(train["user"]) & rows["item"].isin(train["item"])]


def test_every_ranking_table_reports_cold_start_fractions_and_warm_ndcg(cli, log):
    output = cli.run(f"{LOG_DATA}{TEMPORAL_SPLIT}models: [rp3beta]").out
    train = log[:2400]
    relevant = log.drop_duplicates(["user", "item"]).loc[2400:]
    is_warm = relevant.groupby("user")["user"].first().isin(train["user"])
    cold_item_fraction = 1 - relevant["item"].isin(train["item"]).mean()
    expected_note = (
        f"{1 - is_warm.mean():.1%} of the users are cold (their history is empty), and "
        f"{cold_item_fraction:.1%} of the relevant items cannot be listed"
    )
    lists = pd.read_parquet(get_run_directory() / "lists.parquet").query("model == 'rp3beta'")
    hits = relevant.merge(lists.astype({"user": int, "item": int}), "left", ["user", "item"])
    dcg = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user"]).sum()
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(2, 12)))[
        hits.groupby("user").size().clip(upper=10) - 1
    ]
    warm_ndcg = (dcg / ideal_dcg)[is_warm].mean()

    scores = pd.read_csv(get_run_directory() / "ranking.csv", index_col="model").loc["rp3beta"]
    assert scores["warm_users"] == is_warm.sum() < len(is_warm)
    assert scores["warm_ndcg"] == pytest.approx(warm_ndcg)
    assert abs(scores["ndcg"] - warm_ndcg) > 0.001
    summary = (get_run_directory() / "summary.md").read_text("utf-8")
    for text in [output, summary, cli("report", "results").out, *write_reports()]:
        assert expected_note in text
        assert f"{warm_ndcg:.4f}" in text
    assert expected_note in Path("results/table.tex").read_text("utf-8").replace(r"\%", "%")
    output = cli("tune", "rp3beta", "--config", "experiment.yaml", "--trials", 2).out
    assert expected_note in output
    assert re.search(rf"untuned +{scores['ndcg']:.4f} +{warm_ndcg:.4f}", output)


def test_user_with_history_only_in_cv_is_warm(cli, log):
    cli.run(f"{LOG_DATA}split: {{kind: temporal}}\nmodels: [popular]")
    history = log[:2280][log["item"][:2280].isin(log["item"][:1800])]
    users = pd.read_parquet(get_run_directory() / "hits.parquet").astype({"user": int})
    cold_count = (~users["user"].isin(history["user"])).sum()
    assert read_record()["split"]["rows"][0]["ranking_counts"]["cold_user_count"] == cold_count
    assert 0 < cold_count < (users["user_count"] == 0).sum()


@pytest.mark.parametrize("is_format_3", [False, True])
@pytest.mark.parametrize("has_hits", [False, True])
def test_equal_scores_have_no_best_model(cli, has_hits, is_format_3):
    """With `has_hits` false, the test item is in train but too rare to be recommended."""
    train = [(user, item) for user in range(30) for item in range(4) if item != user % 4]
    train += [(30, 4)]
    test = [(user, user % 4 if has_hits else 4) for user in range(30)]
    for name, rows in {"train": train, "test": test}.items():
        pd.DataFrame(rows, columns=["user", "item"]).to_csv(f"{name}.csv", index=False)
    output = cli.run(
        "data: {path: train.csv, feedback: implicit}\nsplit: {kind: predefined, test: test.csv}\n"
        "ranking: {k: 1}\nmodels: [rp3beta]"
    ).out
    if is_format_3:
        convert_to_format_3()
    report_output, markdown = cli("report", "results").out, read_markdown_report()
    for text in (output, report_output, markdown):
        assert f"No winner: all models are tied at NDCG@1 {has_hits:.4f}" in text
        assert not re.search(r"highest|  best|\| best|\*\*\d|≈", text)


def test_temporal_split_reports_filtered_row_counts(cli, log):
    data = "data: {path: log.csv, feedback: implicit, min_user_ratings: 6, min_item_ratings: 6}\n"
    output = cli.run(f"{data}{TEMPORAL_SPLIT}models: [popular]").out
    train = compute_k_core(log[:2400], 6)
    test = select_known_rows(log[2400:], train)
    retained, record = pd.concat([train, test]), read_record()
    expected_counts = [len(retained), retained["user"].nunique(), retained["item"].nunique()]
    assert record["data"]["dropped_counts"]["filtered"] == len(log) - len(retained)
    count_keys = ("event_count", "user_count", "item_count")
    assert [record["data"][key] for key in count_keys] == expected_counts
    assert record["data"]["pair_count"] == len(retained.drop_duplicates(["user", "item"]))
    dropped = {"train": 2400 - len(train), "cv": 0, "test": 600 - len(test)}
    assert record["split"]["rows"][0]["filter"]["dropped_counts"] == dropped
    test_cells = [dropped["test"], f"{dropped['test'] / 600:.1%}", len(test)]
    for text in (output, read_markdown_report()):
        assert re.search(r"test[ |]+{}[ |]+{}[ |]+{} ".format(*test_cells), text)
        assert re.search(r"{:,}[ |]+{}[ |]+{}".format(*expected_counts), text)

    dropped_count = len(log) - len(compute_k_core(log, 6))
    completed = cli("fit", "popular", "--config", "experiment.yaml", "-o", "popular.model")
    assert f"min_item_ratings dropped {dropped_count:,} rows" in completed.err
    convert_to_format_3()
    assert "filtered rows were not recorded" in read_markdown_report()


def test_backtest_reports_filtered_row_counts_per_fold(cli, log):
    data = "data: {path: log.csv, feedback: implicit, min_user_ratings: 6, min_item_ratings: 6}\n"
    output = cli.run(f"{data}split: {{kind: temporal, period: 5d, folds: 2}}\nmodels: popular").out
    for fold, split in enumerate(read_record()["split"]["rows"]):
        cutoff = log["timestamp"].max() - (2 - fold) * 5 * DAY
        train = compute_k_core(log[log["timestamp"] <= cutoff], 6)
        test = log[log["timestamp"].between(cutoff, cutoff + 5 * DAY, "right")]
        dropped_count = len(test) - len(select_known_rows(test, train))
        assert split["filter"]["dropped_counts"]["test"] == dropped_count
        assert re.search(f"fold {fold}, test +{dropped_count} ", output)


@pytest.mark.parametrize("kind", ["predefined", "leave-last-out"])
def test_filter_applied_before_the_split_is_reported(cli, log, kind):
    pairs = log.drop_duplicates(["user", "item"])
    train, test = pairs[:1500], pairs[1500:]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    output = cli.run(
        "data: {path: train.csv, feedback: implicit, min_user_ratings: 5, min_item_ratings: 5}\n"
        f"split: {{kind: {kind}{', test: test.csv' * (kind == 'predefined')}}}\nmodels: popular"
    ).out
    core = compute_k_core(train, 5)
    if kind == "predefined":
        retained_count = len(select_known_rows(test, core))
        assert re.search(rf"test +{len(test) - retained_count} +\S+ +{retained_count} ", output)
    else:
        counts = f"{len(core):,} +{core['user'].nunique()} +{core['item'].nunique()}"
        assert re.search(rf"all +{len(train) - len(core)} +\S+ +{counts}", output)


def test_blend_is_marked_and_the_best_single_model_is_named(cli, ratings, short_auto_fit):
    output = cli.run("models: [auto, mode, baseline-als]").out
    assert "The best single model is baseline-als, with RMSE" in output
    markdown = read_markdown_report()
    assert re.search(r"baseline-als has the lowest RMSE of the single .* auto, a blend", markdown)
    assert re.search(r"\| baseline-als \| \*\*\d", markdown)
    for text in (output, markdown):
        rows = re.findall(r"^(?:\d +|\| )auto\b.*", text, re.M)
        assert rows
        assert all("¶" in row and "**" not in row for row in rows)
    assert r"\P{}" in write_reports()[2]


def test_blend_in_format_3_results_is_marked(cli):
    shutil.copytree(ROOT / "tests/fixtures/format-3/results", "results")
    rows = re.findall(r"^\| auto-rank\b.*", markdown := read_markdown_report(), re.M)
    assert len(rows) > 5
    assert all("¶" in row and "**" not in row for row in rows)
    assert "auto-rank has the highest" not in markdown


def test_backtest_report_distinguishes_events_interactions_and_periods(cli, log):
    split = "split: {kind: temporal, period: 2d, folds: 6}\n"
    cli.run(f"{LOG_DATA}{split}ranking: {{repeats: true}}\nmodels: [rp3beta, trending]")
    markdown, pair_count = read_markdown_report(), len(log.drop_duplicates(["user", "item"]))
    density = 100 * pair_count / log["user"].nunique() / log["item"].nunique()
    assert f"| events | 3,000 |\n| interactions | {pair_count:,} |" in markdown
    assert f"| density | {density:#.3g}% |" in markdown
    assert re.search(
        f"interactions +{pair_count:,}",
        cli("data", "info", "log.csv", "--feedback", "implicit").out,
    )
    scores = pd.read_csv(get_run_directory() / "ranking.csv")
    assert f"Over a mean of {scores['users'].mean():.0f} users per period" in markdown
    ndcg = scores.pivot(index="fold", columns="model", values="ndcg")
    lead_count = (ndcg.idxmax(axis=1) == ndcg.mean().idxmax()).sum()
    assert 0 < lead_count < 6
    assert f"It led in {lead_count} of 6 periods." in markdown
