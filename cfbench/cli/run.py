"""`cfbench run`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from cfbench._io.files import format_path
from cfbench.cli import options
from cfbench.cli.options import create_option

if TYPE_CHECKING:
    from cfbench.results.reader import RunDirectory


def run_experiment(
    config: options.ExperimentArgument,
    data: options.DataOption = None,
    data_directory: options.DataDirectoryOption = None,
    models: Annotated[
        list[str] | None,
        create_option("A,B", "Run only these models: labels in the experiment, or model names."),
    ] = None,
    seed: options.SeedsOption = None,
    engine: Annotated[
        str | None,
        create_option("native|surprise", "With surprise, use Surprise's class where one exists."),
    ] = None,
    out: options.OutputDirectoryOption = options.DEFAULT_OUTPUT_DIRECTORY,
    jobs: options.JobsOption = None,
    resume: options.ResumeFlag = False,
    scheduler: options.SchedulerOption = None,
) -> None:
    """Fit and evaluate every model of an experiment."""
    from cfbench import api
    from cfbench._formatting.console import print_message, print_tables
    from cfbench.report.run_summary import build_run_tables

    # These stay text until the experiment's settings validate them.
    seeds: Any = options.split_comma_separated(seed) or None
    engine_name: Any = engine
    result = api.run(
        config,
        data=data,
        data_directory=data_directory,
        models=options.split_comma_separated(models),
        seed=seeds,
        engine=engine_name,
        out=out,
        jobs=jobs,
        resume=resume,
        scheduler=scheduler,
        verbose=True,
    )
    for run in result.runs:
        print_tables(build_run_tables(run))
        for label, cause in run.failures.items():
            print_message(f"Error: {label} failed on {run.dataset_name}: {cause}")
        print_message(f"\nWrote {format_path(run.path)}")
    first_run = result.runs[0]
    if _should_suggest_auto_rank(first_run):
        print_message(
            "No model ranks better than popular. For top-N lists, add auto-rank to `models`."
        )
    print_message("Next:")
    if tunable_label := _select_model_to_tune(first_run):
        arguments: list[object] = [tunable_label, "--lambda-grid", "--config", config]
        arguments += ["--data", data] if data else []
        arguments += ["--data-directory", data_directory] if data_directory else []
        arguments += ["--seed", first_run.experiment["seed"][0]] if seed else []
        arguments += ["--out", out] if out != options.DEFAULT_OUTPUT_DIRECTORY else []
        print_message("  " + options.format_command_line("tune", *arguments))
    print_message("  " + options.format_command_line("report", out))
    raise typer.Exit(1 if result.failures else 0)


def _should_suggest_auto_rank(run: RunDirectory) -> bool:
    """Return whether `popular` is the best ranker of `run`, and auto-rank is not among them."""
    names = [run.models[label].name for label in run.get_ranking_model_labels()]
    return names[:1] == ["popular"] and "auto-rank" not in names


def _select_model_to_tune(run: RunDirectory) -> str | None:
    """Return svd-als1, which the original study tuned, or else the best model that has a λ."""
    labels = [*run.get_rating_model_labels(), *run.get_ranking_model_labels()]
    labels.sort(key=lambda label: label != "svd-als1")
    return next((label for label in labels if run.models[label].lambda_names), None)
