"""The options and arguments that several commands share, and helpers to parse them."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cfbench.errors import InputError

DEFAULT_OUTPUT_DIRECTORY = Path("results")


def create_option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text)


def create_flag(name: str, help_text: str) -> Any:
    return typer.Option(name, help=help_text)


def create_argument(metavar: str, help_text: str) -> Any:
    return typer.Argument(metavar=metavar, help=help_text)


def create_output_option(help_text: str, metavar: str = "FILE") -> Any:
    return create_option(metavar, help_text, "-o", "--output")


ExperimentArgument = Annotated[Path, create_argument("CONFIG", "The experiment's YAML file.")]
ModelArgument = Annotated[
    str, create_argument("MODEL", "A model name, or a label in the experiment.")
]
ConfigOption = Annotated[
    Path | None,
    create_option(
        "FILE",
        "The experiment that supplies the data, split and parameters. Without this or --data, "
        "configs/champaign.yaml.",
    ),
]
DataOption = Annotated[
    Path | None, create_option("FILE", "A data file, which overrides the experiment's.")
]
DataDirectoryOption = Annotated[
    Path | None,
    create_option(
        "DIR",
        "Look here first for the experiment's data, split and prediction files, as after moving a "
        "results directory.",
    ),
]
SeedsOption = Annotated[
    list[str] | None, create_option("N[,N...]", "Random seeds, which override the experiment's.")
]
OutputDirectoryOption = Annotated[
    Path, create_option("DIR", "The parent directory for the results.")
]
JobsOption = Annotated[
    int | None, create_option("N", "CPU cores to use; all by default. Results do not depend on it.")
]
ResumeFlag = Annotated[
    bool, create_flag("--resume", "Resume an interrupted run from its checkpoints.")
]
ForceFlag = Annotated[
    bool, create_flag("--force", "Overwrite the output even if this command did not write it.")
]
SchedulerOption = Annotated[
    str | None, create_option("ADDRESS", "Run the fits on the Dask cluster with this scheduler.")
]
EncodingOption = Annotated[
    str | None, create_option("NAME", "The file's text encoding, if it is not UTF-8.")
]
SavedModelArgument = Annotated[Path, create_argument("SAVED", "A model file from `cfbench fit`.")]
HistoryOption = Annotated[
    Path | None, create_option("FILE", "Ratings or events since the fit, of new or known users.")
]
ItemDetailsOption = Annotated[
    Path | None, create_option("FILE", "A table of item metadata to join to the output.")
]
MinRatingsOption = Annotated[
    int, create_option("N", "Exclude items with fewer than N training ratings.")
]
_TABLE_OUTPUT_HELP = "The output file: CSV, or Parquet if its name ends in .parquet."
TableOutputOption = Annotated[Path, create_output_option(_TABLE_OUTPUT_HELP)]
OptionalTableOutputOption = Annotated[
    Path | None, create_output_option(f"{_TABLE_OUTPUT_HELP} By default, print the table.")
]
PluginsOption = Annotated[
    list[str] | None,
    create_option(
        "MODULE:CLASS",
        "The plug-in that the model was fitted with, if it has no entry point. "
        "The current directory is searched too.",
        "--plugin",
    ),
]


def parse_param_options(
    params: list[str] | None, usage: str, duplicate_hint: str, is_list: bool = True
) -> dict[str, str]:
    """Return the unparsed VALUE of each `--param NAME=VALUE`, by name.

    Args:
        params: The text of each --param.
        usage: The expected syntax, for the error about a malformed one.
        duplicate_hint: The remedy, for the error about a repeated name.
        is_list: Whether VALUE is comma-separated, in which case no entry may be empty.
    """
    values: dict[str, str] = {}
    for param in params or []:
        name, _, value = (part.strip() for part in param.partition("="))
        if not name or not value:
            raise InputError(f"--param: expected {usage}, got '{param}'")
        if is_list and not all(split_comma_separated([value])):
            raise InputError(
                f"--param {name}: '{value}' has an empty value; remove the extra comma"
            )
        if name in values:
            raise InputError(f"--param {name} is given twice; {duplicate_hint}")
        values[name] = value
    return values


def split_comma_separated(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]


def format_command_line(*arguments: object) -> str:
    """Return a `cfbench` command, quoted for this platform: cmd.exe has no single quotes."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(["cfbench", *map(str, arguments)])
