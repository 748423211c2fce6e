"""`cfbench init`."""

from pathlib import Path
from typing import Annotated

from cfbench.cli import options
from cfbench.cli.file_options import add_file_options
from cfbench.cli.options import create_argument
from cfbench.errors import InputError


@add_file_options
def write_starter_files(
    ratings: Annotated[
        Path | None,
        create_argument("RATINGS", "Write an experiment for this data file, not the example."),
    ] = None,
    *,
    data_options: dict[str, object],
) -> None:
    """Write a starter experiment in the current directory.

    Without RATINGS, write the example experiment and its data. No file is overwritten.
    """
    from cfbench._formatting.console import print_message
    from cfbench.examples import write_example_files, write_starter_config

    if ratings is not None:
        is_new_by_path = write_starter_config(ratings, data_options, print_message)
    elif data_options:
        raise InputError(
            "options such as --columns and --encoding describe a ratings file; pass one as RATINGS"
        )
    else:
        is_new_by_path = write_example_files()
    for path, is_new in is_new_by_path.items():
        print_message(f"Wrote {path}" if is_new else f"Kept {path}, which already exists")
    print_message(f"Next:\n  {options.format_command_line('run', next(iter(is_new_by_path)))}")
