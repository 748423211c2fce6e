"""The `init` command."""

import shlex
from pathlib import Path

import pytest

from cfbench import examples
from tests.support import ROOT


def test_init_writes_the_repository_configs_and_overwrites_nothing(cli):
    cli("init")
    written_paths = [path for path in Path().rglob("*") if path.is_file()]
    assert {path.name for path in written_paths} > {path.name for path in ROOT.glob("configs/*")}
    assert all(path.read_bytes() == (ROOT / path).read_bytes() for path in written_paths)
    for path in written_paths:
        path.write_text("user content")
    assert "Kept configs/champaign.yaml" in cli("init").err
    assert all(path.read_text() == "user content" for path in written_paths)


@pytest.mark.parametrize("rating_scale", [1, 25])
def test_init_with_a_data_file_suggests_a_runnable_command(cli, ratings, rating_scale):
    frame = ratings.assign(rating=ratings["rating"] * rating_scale).set_axis(
        ["no", "007", "a: b", "x"], axis=1
    )
    frame.to_csv("#1: it's.csv", index=False)
    existing_config = examples.CONFIG_DIRECTORY / "#1: it's.yaml"
    existing_config.parent.mkdir()
    existing_config.write_text("user content")
    suggestion = cli("init", "#1: it's.csv", "--columns", "no,007,a: b").err.splitlines()[-1]
    assert "bayesian-mf" in cli(*shlex.split(suggestion)[1:]).out
    assert existing_config.read_text() == "user content"
