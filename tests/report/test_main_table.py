import re

import pandas as pd

import cfbench
from cfbench.report.latex import format_table_file
from tests.report.helpers import build_report_from, get_labels, get_main_cells
from tests.support import ROOT


def test_main_table_has_the_run_scores_in_experiment_order(two_dataset_run):
    output_directory, result = two_dataset_run
    report = build_report_from(output_directory, ["mae", "ndcg@3"])
    assert get_labels(report, 0) == ["Z", "A"]
    assert get_labels(report, 1) == ["MAE", "NDCG@3"]
    assert get_labels(report, 2) == ["normal", "baseline-regression", "twin", "mode", "popular"]
    for title, scores, select_best in [
        ("MAE", result.metrics.query("split == 'test'").groupby(["data", "model"])["mae"], min),
        ("NDCG@3", result.ranking.query("k == 3").groupby(["data", "model"])["ndcg"], max),
    ]:
        for (dataset_name, model), model_scores in scores:
            cell = get_main_cells(report)[dataset_name, title, model]
            assert cell.text == f"{model_scores.mean():.4f} ± {model_scores.std():.4f}"
            assert cell.is_bold == (model_scores.mean() == select_best(scores.mean()[dataset_name]))
    assert get_main_cells(report)["Z", "MAE", "popular"].text == "–"
    assert "the users with a test rating of at least 4." in report.main_table.caption


def test_html_latex_and_markdown_have_the_same_main_table(two_dataset_run):
    main_table = build_report_from(two_dataset_run[0]).main_table
    [table] = main_table.subtables
    expected = re.findall(r"\d\.\d{4}", " ".join(cell.text for row in table.rows for cell in row))
    assert re.findall(r"\d\.\d{4}", format_table_file(main_table)) == expected
    page = cfbench.write_report(two_dataset_run[0]).read_text("utf-8")
    first_table = re.sub("<.*?>", " ", page.partition("<table>")[2].partition("</table>")[0])
    assert re.findall(r"\d\.\d{4}", first_table) == expected
    bold_count = sum(cell.is_bold for row in table.rows for cell in row)
    assert (
        table.to_markdown().count("**") / 2
        == format_table_file(main_table).count("textbf")
        == bold_count
    )


def test_tuned_model_has_one_row_across_validation_methods(cli, ratings):
    models_yaml = "models: [{name: baseline-regression, tune: {lambda_grid: true}}]"
    cli.run(models_yaml)
    cli.run(f"split: {{kind: per-user}}\n{models_yaml}")
    assert len(get_labels(build_report_from(), 0)) == 2
    assert get_labels(build_report_from(), 2) == ["baseline-regression"]


def test_relevance_threshold_between_rating_levels_rounds_up(cli, ratings):
    for threshold in (3.875, 4):
        assert "at least 4." in cli.run(f"ranking: {{relevant: {threshold}}}\nmodels: [mode]").out
    assert get_labels(build_report_from(), 1) == ["RMSE", "NDCG@10"]


def test_each_relevance_threshold_has_a_column_after_a_run_without_ranking(cli, ratings):
    for ranking in ["ranking: {relevant: 3}", "ranking: {relevant: 5}", ""]:
        cli.run(f"{ranking}\nmodels: [mode]")
    ndcg_headers = [f"NDCG@10 (a test rating of at least {threshold})" for threshold in (5, 3)]
    assert get_labels(build_report_from(), 1) == ["RMSE", *ndcg_headers]
    assert all(
        get_main_cells(build_report_from())["ratings", header, "mode"].numeric_value > 0
        for header in ndcg_headers
    )


def test_format_1_ranking_scores_have_no_significance_marks():
    report = build_report_from(ROOT / "tests/fixtures/format-1/results")
    [ranking_path] = ROOT.glob("tests/fixtures/format-1/results/*/ranking.csv")
    for model, ndcg in pd.read_csv(ranking_path)[["model", "ndcg"]].to_numpy():
        cell = get_main_cells(report)["ratings", "NDCG@10", model + " ‡" * ("ensemble" in model)]
        assert (cell.text, cell.superscript) == (f"{ndcg:.4f}", "")
    assert "Not all differences in NDCG@10 could be tested" in report.main_table.caption


def test_clipping_note_appears_only_with_an_unclipped_model(cli, ratings):
    assert "clip" not in cli.run("models: [mode]").out
    output = cli.run("models: [mode, {name: baseline-mean, clip: false}]").out
    for text in (output, cli("report", "results").out, build_report_from().main_table.caption):
        assert "clipped to its nearest end before scoring, except with `clip: false`" in text


def test_caption_describes_the_ranking_protocol_of_each_dataset(cli, ratings):
    cli.run("models: [popular]")
    cli.run(
        "data: {path: ratings.csv, name: log, feedback: implicit}\n"
        "split: {kind: leave-last-out}\nranking: {repeats: true}\nmodels: [popular]"
    )
    caption = build_report_from().main_table.caption
    assert "On log, lists rank all items for the users with a test interaction, repeats" in caption
    assert "On ratings, lists rank all unrated items for the users with a test rating" in caption
