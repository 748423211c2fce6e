"""The output of `--help` and `cfbench models`."""

import re

import pytest
import typer

from cfbench.cli import app
from cfbench.models import registry
from tests.support import ROOT


def test_every_option_has_help():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert command.help
        assert all(parameter.help for parameter in command.params), command.name
    assert len(commands) == 16


@pytest.mark.parametrize("name", registry.BUILT_IN_MODELS)
def test_models_command_prints_the_docstring_and_parameters(cli, name):
    out = cli("models", name).out
    assert registry.find_model_class(name).__doc__.splitlines()[0] in out
    for parameter, _, description in registry.find_model_class(
        name
    ).Params.iter_field_descriptions():
        assert description
        assert re.search(rf"^{re.escape(parameter)} .*{re.escape(description)}$", out, re.M)
    assert f"| `{name}` |" in (ROOT / "docs/models.md").read_text("utf-8")


def test_help_lists_the_three_main_commands_first(cli):
    commands = cli("--help").out.split("Run experiments:")[1].split("\n\n")[0]
    assert re.findall(r"^  (\w+)", commands, re.M) == ["run", "tune", "report"]
