from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("format_name", "file_name"),
    [("html", "report.html"), ("md", "report.md"), ("latex", "report.tex"), ("latex", "table.tex")],
)
def test_report_overwrites_only_an_unedited_report(cli, ratings, format_name, file_name):
    cli.run("models: [mode]")
    path, command = Path("results", file_name), ("report", "results", "--format", format_name)
    path.write_text("My thesis")
    assert "--force" in cli.run_refused(*command)
    cli(*command, "--force")
    cli(*command)
    path.write_text(path.read_text("utf-8").replace("mode", "Mode"), "utf-8")
    assert "--force" in cli.run_refused(*command)
    path.write_text("My thesis\n\nMade by cfbench 0.1.0.\n")
    assert "--force" in cli.run_refused(*command)
