"""The return values of the Python API: results directories as DataFrames, tables and figures."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, override

from cfbench._formatting.text import escape_formula
from cfbench.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from cfbench._formatting.tables import Table
    from cfbench.report.document import MainTable, Plot
    from cfbench.results.reader import RunDirectory, TuningDirectory


def _read_csv(path: Path) -> pd.DataFrame:
    """Read a results file, in which only an empty cell is missing: "NA" can be a label."""
    import pandas as pd

    text_columns = {"model": str, "actual": str, "parameter": str, "error": str}
    return pd.read_csv(path, dtype=text_columns, keep_default_na=False, na_values=[""])


def _build_leaderboard(run: RunDirectory) -> pd.DataFrame:
    import pandas as pd

    from cfbench.metrics.registry import RANKING_METRICS, RATING_METRICS

    rating_columns = {f"{p}_{m}": (m, p) for m in RATING_METRICS for p in ("train", "test")}
    ranking_columns = [f"{metric}@{k}" for k in run.k_values for metric in RANKING_METRICS]
    rating_labels = run.get_rating_model_labels()
    rows = [
        [
            label,
            *(run.get_score(label, metric, part).mean for metric, part in rating_columns.values()),
            run.get_score(label).std,
            *(run.get_score(label, metric).mean for metric in ranking_columns),
        ]
        for label in dict.fromkeys([*rating_labels, *run.get_ranking_model_labels()])
    ]
    frame = pd.DataFrame(rows, columns=["model", *rating_columns, "test_rmse_sd", *ranking_columns])
    return frame[["model", *ranking_columns]] if run.k_values and not rating_labels else frame


class _Result(ABC):
    """Displays as tables, and owns the temporary directory of the files if `out` was not given."""

    def __init__(self, temporary_directory: TemporaryDirectory[str] | None) -> None:
        self._is_temporary = temporary_directory is not None
        if temporary_directory:
            # Unlike __del__, a finalizer runs before the interpreter starts to shut down.
            weakref.finalize(self, temporary_directory.cleanup)

    @abstractmethod
    def _build_tables(self) -> list[Table]:
        """Return the tables that summarise the result."""

    @override
    def __repr__(self) -> str:
        return "\n".join(table.to_markdown() for table in self._build_tables() if table)

    def _repr_html_(self) -> str:
        from cfbench.report.notebook import format_html_fragment

        return format_html_fragment(self._build_tables())


class RunResult(_Result):
    """The scores, predictions and top-k lists of an experiment, as `cfbench.run` returns them.

    Each DataFrame is read from the results directories on first access. Except in `confusion`, it
    covers all data sets, and its first column, `data`, has the data set's name. If `run` was
    called without `out`, the files are in a temporary directory that is deleted with this object.
    `repr`, and its display in a notebook, give the tables of summary.md.
    """

    def __init__(
        self, runs: Sequence[RunDirectory], temporary_directory: TemporaryDirectory[str] | None
    ) -> None:
        self.runs = runs
        super().__init__(temporary_directory)

    @override
    def _build_tables(self) -> list[Table]:
        from cfbench.report.run_summary import build_run_tables

        return [table for run in self.runs for table in build_run_tables(run)]

    @property
    def folders(self) -> list[Path]:
        """The results directory of each data set. Empty if `run` was called without `out`."""
        return [] if self._is_temporary else [run.path for run in self.runs]

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each failed model, by label.

        A model that fails on any seed or fold of a data set has no results for that data set.
        """
        return {label: message for run in self.runs for label, message in run.failures.items()}

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """A row per data set and model, with mean scores over the seeds and folds.

        Models that predict ratings come first, by test RMSE, and then the others, by NDCG.

        The columns are `data`, `model`, train and test RMSE, MAE and R² (as in `train_rmse` and
        `test_r2`), and `test_rmse_sd`. If lists were scored, a column per ranking metric and
        cutoff follows, such as `ndcg@10`; the rating columns are then omitted unless a model
        predicts ratings. A score that a model lacks is NaN.
        """
        return self._concatenate_frames(_build_leaderboard)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The rating metrics, with a row per model, part, seed and fold.

        The columns are `data`, `model`, `split` ("train", "cv" or "test"), `seed`, `fold`, `n`
        (the number of rows), `rmse`, `mae` and `r2`.
        """
        return self._read_score_files("metrics.csv")

    @cached_property
    def timings(self) -> pd.DataFrame:
        """The run times: `data`, `model`, `seed`, `fold`, `fit_seconds` and `predict_seconds`."""
        return self._read_score_files("timings.csv")

    @cached_property
    def ranking(self) -> pd.DataFrame | None:
        """The ranking metrics by model, seed, fold and cutoff, or None if no lists were scored.

        The columns are `data`, `model`, `seed`, `fold`, `k`, `users` (the number of lists), and
        one per metric, such as `ndcg`. Those with the prefix `warm_` exclude users whose history
        is empty.
        """
        has_ranking = "ranking" in self.runs[0].experiment
        return self._read_score_files("ranking.csv") if has_ranking else None

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The predicted ratings, with a row per cv or test row of each seed and fold.

        The columns are `data`, `user`, `item`, `rating`, `split`, `seed`, `fold`, `user_count`
        and `item_count` (their numbers of training ratings), and one per label of a model that
        predicts ratings.
        """
        return self._read_output_files("predictions")

    @cached_property
    def lists(self) -> pd.DataFrame | None:
        """Each model's top-k list for each user, or None if no lists were scored.

        The columns are `data`, `model`, `seed`, `fold`, `user`, `rank` and `item`. `rank` runs
        from 1 to the largest `ranking.k`.
        """
        return None if self.ranking is None else self._read_output_files("lists")

    def confusion(self, label: str, split: str = "test", data: int = 0) -> pd.DataFrame:
        """Return a model's confusion matrix, with predictions rounded to the nearest rating level.

        Args:
            label: The model's label.
            split: "train", "cv" or "test".
            data: The index of the data set in the experiment.

        Returns:
            The counts, summed over the seeds and folds, with a row per actual level and a column
            per predicted level.

        Raises:
            InputError: An argument is unknown, or the model failed or predicts no ratings.
        """
        from cfbench.results.reader import get_confusion_matrix_path

        run = self._get_rating_run(label, data)
        if split not in (parts := run.models[label].predicted_parts):
            raise InputError(f"{label}: {format_unknown_name('split', split, parts)}")
        return _read_csv(run.path / get_confusion_matrix_path(label, split)).set_index("actual")

    def plot_confusion(self, label: str, data: int = 0) -> Figure:
        """Draw a model's confusion matrices on train and test, as the report does.

        Args:
            label: The model's label.
            data: The index of the data set in the experiment.

        Returns:
            A matplotlib figure that displays in a notebook. It is not registered with pyplot.

        Raises:
            InputError: An argument is unknown, or the model failed or predicts no ratings.
        """
        from cfbench.report.confusion import build_confusion_plot, load_confusion_matrices
        from cfbench.report.model_result import ModelResult
        from cfbench.report.plot_style import draw_plot

        run = self._get_rating_run(label, data)
        matrices = load_confusion_matrices(run.dataset_name, ModelResult(run, label, label))
        return draw_plot(build_confusion_plot(matrices))

    def _get_rating_run(self, label: str, data: int) -> RunDirectory:
        """Return the run at index `data`, or raise InputError unless `label` predicted ratings."""
        if data not in range(-len(self.runs), len(self.runs)):
            raise InputError(f"data must be an index from 0 to {len(self.runs) - 1}, got {data!r}")
        run = self.runs[data]
        if label in run.failures:
            raise InputError(f"{label} has no confusion matrix: it failed ({run.failures[label]})")
        if label not in run.models:
            raise InputError(format_unknown_name("label", label, run.models))
        if not run.models[label].predicted_parts:
            raise InputError(f"{label} has no confusion matrix: it predicts no ratings")
        return run

    def _read_output_files(self, output_name: str) -> pd.DataFrame:
        return self._concatenate_frames(lambda run: run.read_output(output_name).to_pandas())

    def _read_score_files(self, file_name: str) -> pd.DataFrame:
        """Read a CSV file of every run, and undo the escaping of labels in its `model` column."""

        def read_frame(run: RunDirectory) -> pd.DataFrame:
            frame = _read_csv(run.path / file_name)
            labels = {escape_formula(label): label for label in run.models}
            return frame.assign(model=frame["model"].map(labels))

        return self._concatenate_frames(read_frame)

    def _concatenate_frames(
        self, build_frame: Callable[[RunDirectory], pd.DataFrame]
    ) -> pd.DataFrame:
        """Concatenate `build_frame(run)` over the runs, with a leading `data` column."""
        import pandas as pd

        frames = [build_frame(run) for run in self.runs]
        for frame, run in zip(frames, self.runs, strict=True):
            frame.insert(0, "data", run.dataset_name, allow_duplicates=True)
        return pd.concat(frames, ignore_index=True)


class TuneResult(_Result):
    """The trials and the best parameters of a search, as `cfbench.tune` returns them.

    If `tune` was called without `out`, the files are in a temporary directory that is deleted with
    this object. `repr`, and its display in a notebook, give the tuned and untuned test scores.
    """

    def __init__(
        self, tuning: TuningDirectory, temporary_directory: TemporaryDirectory[str] | None
    ) -> None:
        self.tuning = tuning
        super().__init__(temporary_directory)

    @override
    def _build_tables(self) -> list[Table]:
        from cfbench.report.tuning_tables import build_best_trial_table

        return [build_best_trial_table(self.tuning)]

    @property
    def folder(self) -> Path | None:
        """The tuning directory, or None if `tune` was called without `out`."""
        return None if self._is_temporary else self.tuning.path

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The validation scores, with a row per trial.

        The columns are `round`, one per searched parameter, `train_rmse`, `rmse_mean` and
        `rmse_std` (over the validation folds), `<metric>_mean` and `<metric>_std` if the search
        used another metric, and `error`, which is NaN unless the trial failed.
        """
        return _read_csv(self.tuning.path / "trials.csv")

    @cached_property
    def sensitivity(self) -> pd.DataFrame | None:
        """The validation scores along each sensitivity curve, or None without `sensitivity=True`.

        The columns are those of `trials`, with `parameter`, the varied one, instead of `round`.
        """
        from cfbench.results.reader import SENSITIVITY_FILE_NAME

        path = self.tuning.path / SENSITIVITY_FILE_NAME
        return _read_csv(path) if self.tuning.has_sensitivity else None

    def plot_trials(self, parameter: str | None = None) -> Figure:
        """Draw the scores of all trials against one parameter, as the report does.

        Args:
            parameter: The dotted name of a searched parameter. It is optional if there is one.

        Returns:
            A matplotlib figure that displays in a notebook. It is not registered with pyplot.

        Raises:
            InputError: `parameter` is missing or was not searched.
        """
        from cfbench.report.tuning_plots import build_tuning_plots

        return self._draw_plot(build_tuning_plots(self.tuning), parameter)

    def plot_sensitivity(self, parameter: str | None = None) -> Figure:
        """Draw the validation score against one parameter, with the others at their best values.

        Args:
            parameter: The dotted name of a searched parameter. It is optional if there is one.

        Returns:
            A matplotlib figure that displays in a notebook. It is not registered with pyplot.

        Raises:
            InputError: `parameter` is missing or was not searched, or its curve is not a slice of
                a grid and `tune` was called without `sensitivity=True`.
        """
        from cfbench.report.tuning_plots import build_sensitivity_plots

        return self._draw_plot(build_sensitivity_plots(self.tuning), parameter)

    def _draw_plot(self, plots: dict[str, Plot], parameter: str | None) -> Figure:
        """Draw the one of `plots`, which are keyed by an axis's first name, for `parameter`."""
        from cfbench.report.plot_style import draw_plot
        from cfbench.report.tuning_tables import get_search_axes

        names = self.tuning.parameter_names
        axes = get_search_axes(names, self.tuning.record.lambda_names)
        if parameter is None and len(axes) > 1:
            raise InputError(f"parameter is required; choose from: {', '.join(names)}")
        axis = next((axis for axis in axes if parameter is None or parameter in axis), None)
        if axis is None:
            raise InputError(format_unknown_name("parameter", parameter, names))
        if axis[0] not in plots:
            raise InputError(
                f"{axis[0]} has no sensitivity curve; call tune with sensitivity=True "
                "(--sensitivity)"
            )
        return draw_plot(plots[axis[0]])

    @property
    def best_params(self) -> dict[str, Any]:
        """The parameters of the best trial, by dotted name, as `fit(params=...)` accepts them."""
        return dict(self.tuning.record.best_trial.params)

    @property
    def test_scores(self) -> dict[str, dict[str, float] | None]:
        """The test scores by metric, under the keys "tuned" and "untuned".

        Both models are fitted on all of train. "untuned" is None if that fit failed, and an
        undefined score is None.
        """
        return self.tuning.record.test_scores.model_dump()

    @property
    def advice(self) -> list[str]:
        """Messages about best values that lie at a boundary of the search space or on a plateau."""
        return list(self.tuning.record.diagnostics)


class ReportPath(Path):
    """The path of a report, as `cfbench.write_report` returns it.

    It is a `pathlib.Path` whose `repr`, and display in a notebook, give the report's main table,
    the statistics of its data sets, and the test scores of its tunings.
    """

    def __init__(
        self, *segments: str | PathLike[str], tables: Sequence[Table | MainTable] = ()
    ) -> None:
        super().__init__(*segments)
        self._tables = tables

    @override
    def with_segments(self, *segments: str | PathLike[str]) -> Any:
        """Return a plain Path for a derived path, such as `parent`, which is not a report."""
        return Path(*segments)

    @override
    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *(table.to_markdown() for table in self._tables)])

    def _repr_html_(self) -> str:
        from cfbench.report.notebook import format_html_fragment

        return format_html_fragment(self._tables, f"The full report is {self}")
