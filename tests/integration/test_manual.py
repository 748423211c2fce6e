"""The manual's examples run, and it documents every public name."""

import re
import shlex
from pathlib import Path

import pytest

import cfbench
from cfbench.datasets import synthetic_ratings
from tests.needs_cornac import needs_cornac
from tests.needs_surprise import needs_surprise
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKS = {'"surprise:': needs_surprise, '"cornac:': needs_cornac}  # By the prefix of a model name.


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            path,
            marks=[mark for prefix, mark in MARKS.items() if prefix in path.read_text("utf-8")],
        )
        for path in PAGES
    ],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_manual_examples_run_in_order(cli, ratings, page, monkeypatch, short_auto_fit):
    """Run the `sh`, `python` and `yaml` blocks, and save each block that the text names as a file.

    Commands that need a download, an install or a cluster are marked `bash`, and are skipped.
    """
    monkeypatch.setitem(
        synthetic_ratings.DATASET_SHAPES,
        "shop",
        synthetic_ratings.DatasetShape(6_000, 300, 150, is_order_log=True),
    )  # Smaller than the default, for speed.
    cli("init")
    # For speed, keep 4,000 rows of the example data, and those with the short ids that pages name.
    example_path = Path("data/champaign-synthetic.csv")
    lines = example_path.read_text().splitlines(keepends=True)
    named_lines = filter(re.compile(r"\b[ub]1?\d\b").search, lines[4000:])
    example_path.write_text("".join([*lines[:4000], *named_lines]))
    text, namespace, example_count = page.read_text("utf-8"), {}, 0
    for prose, language, code in re.findall(r"(.*?)```(\w*)\n(.*?)```", text, re.S):
        example_count += language in ("sh", "python", "yaml")
        paragraph = prose.strip().rpartition("\n\n")[2]
        if file := re.search(r"(?:[Ss]ave this as|in)\s+`([\w-]+\.(?:py|yaml|csv))`", paragraph):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, namespace)
        elif language == "yaml":
            Path("example.yaml").write_text(code, "utf-8")
            cli("run", "example.yaml")
        elif language == "sh":
            for arguments in filter(None, (shlex.split(line, True) for line in code.splitlines())):
                assert arguments[0] == "cfbench"
                cli(
                    *(
                        next(Path().glob(argument)) if "*" in argument else argument
                        for argument in arguments[1:]
                    )
                )
    assert example_count == len(re.findall(r"^ *```(?:sh|python|yaml)$", text, re.M))
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_ci_runs_the_readme_test_command():
    [command] = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert command in (ROOT / ".ci/run").read_text()


def test_every_public_name_exists_and_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    for name in cfbench.__all__:
        assert getattr(cfbench, name)
        if name != "__version__":
            assert re.search(rf"(`|\bcfbench\.){name}(?![\w-])", manual), name
