import json

import cfbench
from cfbench.report.document import ConfusionMatrices, Plot
from cfbench.report.run_summary import format_run_summary
from cfbench.results.reader import RunDirectory, compute_record_checksum
from tests.report.helpers import build_report_from
from tests.support import get_only_directory


def rewrite_record(directory, edit_record):
    record = json.loads((directory / "run.json").read_text("utf-8"))
    edit_record(record)
    (directory / "run.json").write_text(
        json.dumps(record | {"checksum": compute_record_checksum(record)})
    )


def get_blocks(report):
    return [
        block
        for chapter in report.chapters
        for section in chapter.sections
        for block in section.blocks
    ]


def test_implicit_run_report_has_remarks_and_no_rating_sections(cli, ratings):
    def edit_record(record):
        record["split"]["rows"][0]["relevant"] = None
        record["models"][0]["remarks"] = ["It kept 20 items."]

    cli.run("models: [popular]")
    rewrite_record(get_only_directory(), edit_record)
    page = cfbench.write_report("results").read_text("utf-8")
    for text in (page, format_run_summary(RunDirectory(get_only_directory()))):
        assert "It kept 20 items." in text
        assert "users with a test interaction" in text
    assert "RMSE" not in page
    figure_names = [
        block.name
        for block in get_blocks(build_report_from())
        if isinstance(block, Plot | ConfusionMatrices)
    ]
    breakdown_names = ["NDCG@10 by user activity", "recall@10 by item activity"]
    assert figure_names == [f"ratings {subject}" for subject in [*breakdown_names, "time"]]


def test_every_table_marks_a_model_that_used_timestamps(cli, ratings):
    tuned_model = "{name: baseline-regression, label: timed, tune: {grid: {reg: 1}}}"
    cli.run(f"ranking: {{}}\nmodels: [{tuned_model}, mode, ensemble-ridge]")
    rewrite_record(get_only_directory(), lambda record: record["models"][0].update(used_times=True))
    page = cfbench.write_report("results").read_text("utf-8")
    assert page.count("<td>timed †") >= 10
    assert "<td>timed<" not in page
    assert "| timed |" not in format_run_summary(RunDirectory(get_only_directory()))


def test_tunings_with_the_same_directory_name_are_both_reported(cli, ratings):
    for name in "ab":
        options = {"grid": {"reg": [1, 2]}, "data": "ratings.csv", "out": f"results/{name}"}
        cfbench.tune("baseline-regression", **options)
    [chapter] = build_report_from().chapters
    assert len(chapter.sections) == 2
    titles = [line for line in cli("report", "results").out.splitlines() if "on test" in line]
    assert len(set(titles)) == 2
