"""`cfbench report`."""

from pathlib import Path
from typing import Annotated, Any

from cfbench._io.files import format_path
from cfbench.cli import options
from cfbench.cli.options import create_argument, create_option


def write_report(
    directories: Annotated[
        list[Path],
        create_argument(
            "DIR", "Directories to search for results. The report is written in the first."
        ),
    ],
    output_format: Annotated[
        str,
        create_option(
            "html|md|latex",
            "html is one self-contained page; md and latex write their figures as separate files. "
            "latex also writes the main table to table.tex, and the statistics of the data sets "
            "to datasets.tex.",
            "--format",
        ),
    ] = "html",
    metrics: Annotated[
        list[str] | None,
        create_option(
            "NAME,...",
            "The metrics of the main table, such as rmse,ndcg@10. By default RMSE, and NDCG if "
            "ranking was evaluated.",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        create_option(
            "LABEL",
            "The model to compare the others with, and whose improvement the main table shows; by "
            "default, the best.",
        ),
    ] = None,
    force: options.ForceFlag = False,
) -> None:
    """Compare finished runs, with confidence intervals.

    The report is built from the saved results. Nothing is refitted.
    """
    from cfbench import api
    from cfbench._formatting.console import print_message

    unvalidated_format: Any = output_format
    path = api.write_report(
        *directories,
        format=unvalidated_format,
        metrics=metrics or (),
        reference=reference,
        force=force,
        verbose=True,
    )
    print_message(f"\nWrote {format_path(path)}")
