"""`cfbench tune`."""

from typing import Annotated

from cfbench._io.files import format_path
from cfbench.cli import options
from cfbench.cli.file_options import add_file_options
from cfbench.cli.options import create_flag, create_option


@add_file_options
def tune_model(
    model: options.ModelArgument,
    lambda_grid: Annotated[
        bool,
        create_flag(
            "--lambda-grid", "Search the regularisation strength λ on a log grid, then refine."
        ),
    ] = False,
    param: Annotated[
        list[str] | None,
        create_option(
            "NAME=V1,V2,...",
            "Values to try. Repeat for a grid. Nested names are dotted: sim_options.name.",
        ),
    ] = None,
    trials: Annotated[
        int | None, create_option("N", "The number of trials if there is no grid; 60 by default.")
    ] = None,
    folds: Annotated[
        int | None, create_option("K", "The number of validation splits; one to three by default.")
    ] = None,
    config: options.ConfigOption = None,
    data: options.DataOption = None,
    data_directory: options.DataDirectoryOption = None,
    seed: Annotated[
        int | None, create_option("N", "Overrides the experiment's first seed.")
    ] = None,
    metric: Annotated[
        str | None,
        create_option(
            "NAME",
            "The metric to optimise: rmse (the default), mae, r2, or a ranking metric with an "
            "optional @K, such as ndcg (the default for a model that only ranks), precision, "
            "recall, map, mrr or hit_rate.",
        ),
    ] = None,
    sensitivity: Annotated[
        bool,
        create_flag(
            "--sensitivity",
            "After the search, vary each parameter with the others at their best values, and plot "
            "the validation scores. With --resume, add this to a finished search.",
        ),
    ] = False,
    out: options.OutputDirectoryOption = options.DEFAULT_OUTPUT_DIRECTORY,
    jobs: options.JobsOption = None,
    resume: options.ResumeFlag = False,
    scheduler: options.SchedulerOption = None,
    *,
    data_options: dict[str, object],
) -> None:
    """Search one model's hyperparameters on validation splits.

    The validation splits are drawn from the training rows. Without --lambda-grid or --param, the
    model's whole declared search space is used. Parameters in the experiment's `params` stay fixed
    unless --param names them.
    """
    from cfbench import api
    from cfbench._formatting.console import print_message, print_tables
    from cfbench.report.run_summary import build_filter_table, build_periods_table
    from cfbench.report.sensitivity import build_sensitivity_table
    from cfbench.report.tuning_tables import build_best_trial_table, build_trials_table

    raw_grid = options.parse_param_options(
        param,
        usage="NAME=V1,V2,..., such as n_factors=5,10",
        duplicate_hint="list all its values in one",
    )
    grid = {
        name: list(dict.fromkeys(options.split_comma_separated([text])))
        for name, text in raw_grid.items()
    }
    tuning = api.tune(
        model,
        lambda_grid=lambda_grid,
        grid=grid,
        metric=metric,
        trials=trials,
        folds=folds,
        sensitivity=sensitivity,
        config=config,
        data=data,
        data_directory=data_directory,
        reading=data_options,
        seed=seed,
        out=out,
        jobs=jobs,
        resume=resume,
        scheduler=scheduler,
        verbose=True,
    ).tuning
    print_tables([build_filter_table(tuning), build_periods_table(tuning)])
    print_tables([build_trials_table(tuning), build_sensitivity_table(tuning)])
    print_tables([build_best_trial_table(tuning)])
    print_message(f"\nWrote {format_path(tuning.path)}\nNext:")
    arguments: list[object] = [format_path(tuning.path / "best.yaml")]
    arguments += ["--out", out] if out != options.DEFAULT_OUTPUT_DIRECTORY else []
    print_message("  " + options.format_command_line("run", *arguments))
    print_message("  " + options.format_command_line("report", out))
