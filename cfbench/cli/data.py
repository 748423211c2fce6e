"""`cfbench data`: inspecting, importing, generating, downloading and splitting data sets."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cfbench._formatting.console import print_message, print_tables
from cfbench._io.files import format_path, validate_output_path
from cfbench.cli import options
from cfbench.cli.file_options import add_file_options
from cfbench.cli.options import create_argument, create_flag, create_option

app = typer.Typer(no_args_is_help=True, help="Inspect, import, generate, download or split data.")


@app.command("info")
@add_file_options
def show_dataset_info(
    file: Annotated[Path, create_argument("FILE", "A file of ratings or interactions.")],
    *,
    data_options: dict[str, object],
) -> None:
    """Show a data file's detected format, columns and statistics."""
    from cfbench.config.data import DataSettings
    from cfbench.data.loading import read_events
    from cfbench.report.dataset_summary import build_dataset_summary_tables

    settings = DataSettings.from_raw({"path": file, **data_options}, "the options")
    print_tables(build_dataset_summary_tables(read_events(settings, warn_only=True), settings))


@app.command("yelp")
def import_yelp_dataset(
    source: Annotated[
        list[Path],
        create_argument(
            "SOURCE", "Yelp's zip or tar archive, a directory, or the review and business files."
        ),
    ],
    output: options.TableOutputOption,
    city: Annotated[
        list[str] | None,
        create_option("NAME", "Keep the businesses in this city. Repeat for other spellings."),
    ] = None,
    state: Annotated[
        str | None, create_option("CODE", "Keep the businesses in this state, such as PA.")
    ] = None,
    category: Annotated[
        str | None,
        create_option("NAME", "Keep the businesses in this category, such as Restaurants."),
    ] = None,
    open_only: Annotated[
        bool, create_flag("--open-only", "Exclude closed businesses, as the original study did.")
    ] = False,
    force: options.ForceFlag = False,
) -> None:
    """Convert the Yelp Open Dataset to a ratings file.

    Nothing is extracted to disk.
    """
    from cfbench.api import open_listener
    from cfbench.datasets.yelp import BusinessFilter, import_yelp

    with open_listener(verbose=True) as listener:
        business_filter = BusinessFilter(city or (), state, category, open_only)
        counts = import_yelp(source, output, business_filter, force, listener)
    reviews = f"{counts.n_imported_reviews:,} of {counts.n_total_reviews:,} reviews"
    businesses = "" if counts.n_businesses is None else f", for {counts.n_businesses:,} businesses,"
    print_message(f"Wrote {reviews}{businesses} to {output}")
    _suggest_init(output)


@app.command("synth")
def generate_dataset(
    output: options.TableOutputOption,
    like: Annotated[
        str,
        create_option(
            "SIZE",
            "Match the user, item and rating counts of champaign, cleveland, pittsburgh, "
            "las-vegas, full (all of Yelp), movielens-10m or netflix. shop and shop-10m are order "
            "logs.",
        ),
    ] = "champaign",
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="The random seed.")
    ] = 0,
    force: options.ForceFlag = False,
) -> None:
    """Generate synthetic ratings or a synthetic order log."""
    from cfbench.datasets.synthetic_ratings import is_synthetic_dataset, write_synthetic_dataset

    validate_output_path(output, is_replaceable=is_synthetic_dataset, force=force)
    shape = write_synthetic_dataset(output, like, seed)
    print_message(f"Wrote {shape.n_ratings:,} synthetic rows like {like} (seed {seed}) to {output}")


@app.command("fetch")
def fetch_dataset(
    name: Annotated[str, create_argument("NAME", "ml-100k, ml-1m or ml-latest-small.")],
) -> None:
    """Download a MovieLens data set into data/, and show its terms."""
    from cfbench.api import open_listener
    from cfbench.datasets.download import download_dataset

    with open_listener(verbose=True) as listener:
        path, terms = download_dataset(name, Path("data"), listener)
    terms = terms.expandtabs().replace("\r", "")
    print_message(f"\nThe publisher's terms:\n\n{terms}\n\nWrote {path}")
    _suggest_init(path)


@app.command("split")
def export_splits(
    config: options.ExperimentArgument,
    output: Annotated[
        Path, options.create_output_option("The parent of each split's directory.", "DIR")
    ],
    data: options.DataOption = None,
    seed: options.SeedsOption = None,
    force: options.ForceFlag = False,
) -> None:
    """Export an experiment's splits as CSV, for another tool to predict."""
    from cfbench import api

    seeds: Any = options.split_comma_separated(seed) or None
    directories = api.write_splits(
        config, out=output, data=data, seed=seeds, force=force, verbose=True
    )
    for directory in directories:
        print_message(f"Wrote {directory}")
    print_message(
        "Next: fit on each train.csv, or on refit.csv where there is one. Write user, item and\n"
        "prediction for its test.csv (or rank and item for each row of its users.csv),\n"
        "and add to `models`:\n"
        '  {name: predictions, label: theirs, params: {path: "theirs/{data}-{seed}-{fold}.csv"}}'
    )


def _suggest_init(data_path: Path) -> None:
    print_message(f"Next:\n  {options.format_command_line('init', format_path(data_path))}")
