import pytest

from tests.report.helpers import build_report_from, get_labels


def test_labels_show_the_settings_that_differ(cli, ratings):
    cli.run("models: [mode, baseline-regression]")
    cli.run("models: [mode, {name: baseline-regression, tune: {grid: {reg: 1}}}]")
    filtered_data_yaml = "data: {path: ratings.csv, min_user_ratings: 5}\n"
    cli.run(filtered_data_yaml + "models: [mode, {name: baseline-regression, params: {reg: 9}}]")
    assert get_labels(build_report_from(), 0) == ["ratings", "ratings (min_user_ratings = 5)"]
    assert {
        name.removeprefix("baseline-regression ") for name in get_labels(build_report_from(), 2)
    } == {
        "mode",
        "(untuned, reg = 9)",
        "(tuned)",
        "(untuned, reg = 4)",
    }
    assert "in full" in cli.run_refused("report", "results", "--reference", "baseline-regression")
    assert "reference" in cli("report", "results", "--reference", "baseline-regression (tuned)").out


@pytest.mark.parametrize("is_named", [True, False])
def test_one_file_with_two_rating_scales_is_two_datasets(cli, ratings, is_named):
    for name, scale in [("stars", "[1, 5]"), ("wide", "[0, 10]")]:
        name = name if is_named else "ratings"
        cli.run(f"data: {{path: ratings.csv, name: {name}, scale: {scale}}}\nmodels: [normal]")
    dataset_labels = get_labels(build_report_from(), 0)
    assert len(dataset_labels) == 2
    assert (
        dataset_labels == ["stars", "wide"]
        if is_named
        else all("scale = " in name for name in dataset_labels)
    )
    assert get_labels(build_report_from(), 2) == ["normal"]
