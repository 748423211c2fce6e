"""The Python API, which the commands also call. It prints nothing unless `verbose` is set.

Each function imports what it needs, to keep the import of this module fast.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

from cfbench._runtime.progress import NULL_LISTENER, ProgressListener
from cfbench.config.base import to_builtin_types
from cfbench.config.experiment import Engine
from cfbench.config.loading import ConfigSource
from cfbench.errors import InputError, reject_surrogates
from cfbench.experiment.result_objects import ReportPath, RunResult, TuneResult

if TYPE_CHECKING:
    from cfbench.serving.recommender import Recommender

__all__ = [
    "RunResult", "TuneResult", "fit", "load", "load_results", "run", "tune", "write_report",
    "write_splits",
]  # fmt: skip

type DataSource = Any  # A path, a DataFrame, a scipy sparse matrix or a list of records.


@contextmanager
def open_listener(verbose: bool) -> Iterator[ProgressListener]:
    """Yield a listener that prints progress on standard error if `verbose`, or else discards it."""
    if not verbose:
        yield NULL_LISTENER
        return
    from cfbench._formatting.console import ConsoleListener

    with ConsoleListener() as listener:
        yield listener


def _resolve_output_directory(
    out: str | Path | None,
) -> tuple[Path, TemporaryDirectory[str] | None]:
    """Return the output directory, and the object that owns it if it is a temporary one."""
    if out is not None:
        return Path(out), None
    temporary_directory = TemporaryDirectory(prefix="cfbench-")
    return Path(temporary_directory.name), temporary_directory


@reject_surrogates()
def run(
    config: ConfigSource | None = None,
    *,
    data: DataSource = None,
    data_directory: str | Path | None = None,
    reading: Mapping[str, Any] | None = None,
    models: Sequence[str] | str = (),
    seed: int | Sequence[int] | None = None,
    engine: Engine | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    verbose: bool = False,
) -> RunResult:
    """Fit and evaluate every model of an experiment.

    Args:
        config: The experiment: the path of a YAML file, or a dict with the same keys. It is
            optional if `data` and `models` are given.
        data: A path, a DataFrame, a scipy sparse matrix or a list of records, which overrides
            the experiment's data.
        data_directory: A directory in which to look first for the experiment's data, split and
            prediction files, as after moving a results directory.
        reading: Keys of the experiment's `data` section, such as `{"feedback": "implicit"}`.
        models: The labels to run; all by default. A model name that is not in the experiment runs
            with its default parameters.
        seed: One seed or several, which override the experiment's.
        engine: "native", or "surprise" to use Surprise's class for each model that has one.
        out: The parent directory for the results. By default they go to a temporary directory,
            which is deleted with the returned object.
        jobs: The number of CPU cores to use; all by default. Results do not depend on it.
        resume: Reuse the checkpoints that an interrupted run left in `out`.
        scheduler: The address of a Dask scheduler to run the fits on.
        verbose: Print progress on standard error.

    Returns:
        The metrics and predictions. A model that fails is listed in its `failures`.

    Raises:
        InputError: A file or a setting is invalid.
        ClusterError: The Dask cluster failed during the run.
    """
    from cfbench.execution.executor import ExecutionOptions
    from cfbench.experiment.input_files import describe_changed_inputs, locate_input_files
    from cfbench.experiment.plan import ExperimentPlan
    from cfbench.experiment.run import run_experiment

    labels = [models] if isinstance(models, str) else list(to_builtin_types(models))
    if config is None and data is not None and not labels:
        raise InputError("name the `models` to run, or pass an experiment as `config`")
    plan = ExperimentPlan.from_config(config, data, reading, seed=seed, engine=engine)
    plan = locate_input_files(plan, data_directory, data, labels)
    output_directory, temporary_directory = _resolve_output_directory(out)
    with open_listener(verbose) as listener:
        options = ExecutionOptions(output_directory, jobs, resume, scheduler, listener)
        runs = run_experiment(plan, options, labels)
        if warning := describe_changed_inputs(plan, runs[0]):
            listener.log_message(warning)
    return RunResult(runs, temporary_directory)


@reject_surrogates()
def tune(
    model: str,
    *,
    lambda_grid: bool = False,
    grid: Mapping[str, Sequence[Any]] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    metric: str | None = None,
    sensitivity: bool = False,
    config: ConfigSource | None = None,
    data: DataSource = None,
    data_directory: str | Path | None = None,
    reading: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    verbose: bool = False,
) -> TuneResult:
    """Search a model's hyperparameters on validation splits of the first split's training rows.

    Args:
        model: A model name, or a label in the experiment.
        lambda_grid: Search the regularisation strength λ over powers of ten, then more finely.
        grid: The values to try for each parameter. Nested names are dotted.
        trials: Without a grid, the number of trials over the model's declared ranges; 60 by
            default.
        folds: The number of validation splits; one to three by default.
        metric: The metric to optimise. By default RMSE, or NDCG for a model that only ranks.
        sensitivity: After the search, vary each parameter with the others at their best values,
            and score those fits on the same validation splits. They do not affect the selection.
        config: The experiment that supplies the data, the split and the other parameters: the
            path of a YAML file, or a dict with the same keys.
        data: Overrides the experiment's data, as for `run`.
        data_directory: A directory in which to look first for the experiment's data, split and
            prediction files, as after moving a results directory.
        reading: Keys of the experiment's `data` section, such as `{"feedback": "implicit"}`.
        seed: Overrides the experiment's first seed.
        out: The parent directory for the results. By default they go to a temporary directory,
            which is deleted with the returned object.
        jobs: The number of CPU cores to use; all by default.
        resume: Reuse the checkpoints that an interrupted search left in `out`.
        scheduler: The address of a Dask scheduler to run the fits on.
        verbose: Print progress on standard error.

    Returns:
        The trials, the best parameters, and the test metrics of the tuned and untuned models.

    Raises:
        InputError: A file or a setting is invalid.
        ModelError: Every trial failed.
        ClusterError: The Dask cluster failed during the search.
    """
    from cfbench.execution.executor import ExecutionOptions
    from cfbench.experiment.input_files import locate_input_files
    from cfbench.experiment.plan import ExperimentPlan
    from cfbench.experiment.tune import tune_model
    from cfbench.results.reader import TuningDirectory

    def save_plots(tuning: TuningDirectory) -> None:
        if out is not None:
            from cfbench.report.tuning_plots import save_tuning_plots

            save_tuning_plots(tuning)

    plan = ExperimentPlan.from_config(config, data, reading, seed=seed)
    plan = locate_input_files(plan, data_directory, data, [model])
    search_settings = {
        "lambda_grid": lambda_grid or None,
        "grid": grid or None,
        "trials": trials,
        "folds": folds,
        "metric": metric,
    }
    output_directory, temporary_directory = _resolve_output_directory(out)
    with open_listener(verbose) as listener:
        options = ExecutionOptions(output_directory, jobs, resume, scheduler, listener)
        tuning = tune_model(plan, model, search_settings, options, save_plots, sensitivity)
    return TuneResult(tuning, temporary_directory)


@reject_surrogates()
def load_results(directory: str | Path) -> RunResult | TuneResult:
    """Open the results directory of a run or a tuning. No plug-in is imported, and no data is read.

    Args:
        directory: A directory with a run.json, from this release or an earlier one.

    Returns:
        What `run` returned for that data set, or what `tune` returned.

    Raises:
        InputError: `directory` is not a results directory, is damaged, or has a newer format.
    """
    from cfbench.results.reader import RECORD_FILE_NAME, RunDirectory, open_results_directory

    path = Path(directory).absolute()
    if not (path / RECORD_FILE_NAME).exists():
        names = sorted(file.parent.name for file in path.glob(f"[!.]*/{RECORD_FILE_NAME}"))
        hint = f". Choose one of its subdirectories: {', '.join(names)}" if names else ""
        raise InputError(f"{directory} is not a results directory: it has no run.json{hint}")
    results = open_results_directory(path)
    if isinstance(results, RunDirectory):
        return RunResult([results], None)
    return TuneResult(results, None)


@reject_surrogates()
def write_report(
    *directories: str | Path | RunResult | TuneResult,
    format: Literal["html", "md", "latex"] = "html",
    metrics: Sequence[str] | str = (),
    reference: str | None = None,
    force: bool = False,
    verbose: bool = False,
) -> Path:
    """Write a report that compares finished runs, with confidence intervals. Nothing is refitted.

    Args:
        *directories: Directories to search for the results of `run` and `tune`. The report is
            written in the first. A RunResult or a TuneResult stands for its own directories.
        format: "html", "md" or "latex". "latex" also writes the main table to table.tex, and the
            statistics of the data sets to datasets.tex.
        metrics: The metrics of the main table, such as `["rmse", "ndcg@10"]`.
        reference: The label of the model to compare the others with; by default, the best.
            The main table's last row is its improvement over the best other single model.
        force: Overwrite an existing file even if it is not an unedited report.
        verbose: Print the main tables.

    Returns:
        The path of the report. In a notebook it displays the main table and the data sets'
        statistics.

    Raises:
        InputError: An argument is invalid, or there are no results to report.
    """
    from cfbench._formatting.console import print_tables
    from cfbench.metrics.registry import normalize_metric_name
    from cfbench.report.render import generate_report
    from cfbench.report.significance import ReportOptions

    paths = [path for source in directories for path in _get_directories(source)]
    if not paths:
        raise InputError("write_report needs at least one results directory")
    names = (metrics if isinstance(metrics, str) else ",".join(metrics)).split(",")
    metric_names = [normalize_metric_name(name.strip()) for name in names if name.strip()]
    options = ReportOptions(metric_names, reference)
    with open_listener(verbose) as listener:
        report_path, report = generate_report(paths, format, options, force, listener)
    if verbose:
        print_tables(report.console_tables)
    tables = [report.main_table, report.dataset_table, *report.tuning_tables]
    return ReportPath(report_path, tables=[table for table in tables if table])


def _get_directories(source: object) -> list[Path]:
    """Return the directories that one positional argument of `write_report` stands for."""
    if isinstance(source, str | PathLike):
        return [Path(source)]
    if not isinstance(source, RunResult | TuneResult):
        raise InputError(
            "directories: expected a path, a RunResult or a TuneResult, got "
            f"{type(source).__name__}"
        )
    directories = source.folders if isinstance(source, RunResult) else [source.folder]
    if not any(directories):
        raise InputError("this result has no directory for a report; pass `out` to run or tune")
    return list(filter(None, directories))


@reject_surrogates()
def write_splits(
    config: ConfigSource | None = None,
    *,
    out: str | Path,
    data: DataSource = None,
    reading: Mapping[str, Any] | None = None,
    seed: int | Sequence[int] | None = None,
    force: bool = False,
    verbose: bool = False,
) -> list[Path]:
    """Export the rows of each split as CSV, for another tool to fit and predict.

    Args:
        config: The experiment: the path of a YAML file, or a dict with the same keys.
        out: The parent of each split's directory. That holds train.csv and test.csv, and where
            they apply cv.csv and users.csv.
        data: Overrides the experiment's data, as for `run`.
        reading: Keys of the experiment's `data` section, such as `{"feedback": "implicit"}`.
        seed: One seed or several, which override the experiment's.
        force: Overwrite existing files even if they are not an earlier export.
        verbose: Print progress on standard error.

    Returns:
        The directory of each split.

    Raises:
        InputError: A file or a setting is invalid.
    """
    from cfbench.experiment import export_splits
    from cfbench.experiment.plan import ExperimentPlan

    plan = ExperimentPlan.from_config(config, data, reading, seed=seed)
    with open_listener(verbose) as listener:
        return export_splits.write_splits(plan, Path(out), force, listener)


@reject_surrogates()
def fit(
    model: str,
    *,
    data: DataSource = None,
    config: ConfigSource | None = None,
    reading: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    repeats: bool | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    save_to: str | Path | None = None,
    force: bool = False,
    verbose: bool = False,
) -> Recommender:
    """Fit one model on all the data.

    Args:
        model: A model name, or a label in the experiment.
        data: Overrides the experiment's data, as for `run`.
        config: The experiment that supplies the data, the parameters and the validation scheme:
            the path of a YAML file, or a dict with the same keys.
        reading: Keys of the experiment's `data` section, such as `{"feedback": "implicit"}`.
        params: Model parameters, which override the experiment's.
        repeats: Whether recommendations may include a user's seen items. By default, the
            experiment's `ranking.repeats`, or without an experiment what `cfbench init` would set.
        seed: Overrides the experiment's first seed.
        jobs: The number of CPU cores to use; all by default.
        save_to: The file to save the model to. A model that cannot be saved is then rejected
            before it is fitted.
        force: Overwrite `save_to` even if it is not a saved model.
        verbose: Print progress on standard error.

    Returns:
        The fitted model.

    Raises:
        InputError: A file or a setting is invalid.
        ModelError: The fit failed.
    """
    from cfbench.experiment.fit import build_fit_plan, fit_on_all_data
    from cfbench.experiment.plan import ExperimentPlan
    from cfbench.persistence.model_file import validate_save_request

    plan = ExperimentPlan.from_config(config, data, reading, seed=seed)
    plan = build_fit_plan(plan, model, to_builtin_types(params or {}))
    if save_to is not None:
        validate_save_request(plan.specs, Path(save_to), *plan.get_input_paths(), force=force)
    with open_listener(verbose) as listener:
        recommender = fit_on_all_data(plan, repeats, jobs, listener)
    if save_to is not None:
        recommender.save(save_to, force)
    return recommender


@reject_surrogates()
def load(path: str | Path) -> Recommender:
    """Load a saved model. Nothing is unpickled, and no module that the file names is imported.

    Args:
        path: A file that `fit` or `Recommender.save` wrote, in this release or an earlier one. A
            plug-in's class must be installed or registered first.

    Returns:
        The fitted model.

    Raises:
        InputError: The file is missing, damaged or of a newer format, or its model is not
            registered.
    """
    from cfbench.persistence import model_file
    from cfbench.serving.recommender import Recommender

    return Recommender(**vars(model_file.load_model(Path(path))))
