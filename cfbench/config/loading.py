"""Loading an experiment from a file or a dict, applying overrides, and resolving its paths."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cfbench.config.base import Settings
from cfbench.config.experiment import Experiment, ModelEntry
from cfbench.config.paths import expand_home
from cfbench.config.split import PredefinedSplit
from cfbench.config.yaml_loader import read_yaml
from cfbench.errors import InputError

DEFAULT_CONFIG_PATH = Path("configs/champaign.yaml")
EXAMPLE_DATA_PATH = Path("data/champaign-synthetic.csv")
DEFAULT_ORIGIN = "the defaults"  # The origin of settings that come from no file or dict.
# Without an experiment, these are an ensemble's candidate members.
DEFAULT_MODELS = ("baseline-regression", "baseline-als", "svd-sgd", "svdpp", "knn-baseline")

type ConfigSource = str | Path | Mapping[str, Any]


def load_experiment(
    config: ConfigSource | None,
    data_path: Path | None,
    data_options: Mapping[str, Any],
    overrides: Mapping[str, Any],
) -> tuple[Experiment, str]:
    """Load and validate an experiment, and make its paths absolute.

    Args:
        config: The path of a YAML file, or a mapping with its keys. None means the default
            settings or, if `data_path` is None too, the file DEFAULT_CONFIG_PATH.
        data_path: Overrides the path of the first `data` section, and drops the other sections.
        data_options: Override keys of the first `data` section, and drop the other sections.
        overrides: Override top-level keys. None values are ignored.

    Returns:
        The experiment, and a description of its origin for error messages.
    """
    if config is None and data_path is None:
        if not DEFAULT_CONFIG_PATH.exists():
            raise InputError(
                f"the default experiment file {DEFAULT_CONFIG_PATH} does not exist. Pass config "
                "(--config) or data (--data), or write the example with `cfbench init`"
            )
        config = DEFAULT_CONFIG_PATH
    base_directory = Path()
    if isinstance(config, str | Path):
        raw_config, origin = read_yaml(Path(config)), str(config)
        base_directory = Path(config).parent
    elif config is None:
        raw_config, origin = {"models": DEFAULT_MODELS}, DEFAULT_ORIGIN
    else:
        raw_config, origin = config, "the given settings"
    if not isinstance(raw_config, Mapping):
        raise InputError(f"{origin}: an experiment needs `data:` and `models:`")
    raw_config = dict(raw_config)
    if data_path is not None:
        # The section's `name` described the file that is being replaced.
        data_options = {**data_options, "name": None, "path": data_path.absolute()}
    if data_options:
        raw_config["data"] = {**_get_first_data_section(raw_config.get("data")), **data_options}
    experiment = Experiment.from_raw(raw_config, origin)
    if overrides := {key: value for key, value in overrides.items() if value is not None}:
        experiment = Experiment.from_raw({**dict(experiment), **overrides}, "the options")
    experiment = _resolve_experiment_paths(experiment, base_directory.absolute())
    _validate_distinct_test_files(experiment, origin)
    return experiment, origin


def collect_paths(settings: Settings) -> list[Path]:
    """Return the values of the Path fields of `settings`, then those of its nested settings."""
    sections = (value for _, value in settings if isinstance(value, Settings))
    nested_paths = [path for section in sections for path in collect_paths(section)]
    return [*(value for _, value in settings if isinstance(value, Path)), *nested_paths]


def _get_first_data_section(raw_data: Any) -> Mapping[str, Any]:
    """Return the first entry of an unvalidated `data` value, as a mapping."""
    is_list = isinstance(raw_data, Sequence) and not isinstance(raw_data, str)
    section = raw_data[0] if is_list and raw_data else raw_data
    return section if isinstance(section, Mapping) else {"path": section}


def _resolve_experiment_paths(experiment: Experiment, base_directory: Path) -> Experiment:
    """Return a copy of `experiment` with its paths resolved against `base_directory`.

    An empty `plugins` list becomes `[base_directory]`.
    """

    def resolve_value(value: Any) -> Any:
        if isinstance(value, Path):
            path = base_directory / expand_home(value)
            return path.parent.resolve() / path.name
        if isinstance(value, Settings) and collect_paths(value):
            return value.model_copy(update={key: resolve_value(nested) for key, nested in value})
        return value

    def resolve_predictions_path(entry: ModelEntry) -> ModelEntry:
        path = entry.params.get("path")
        if entry.name != "predictions" or not isinstance(path, str | Path):
            return entry
        params = {**entry.params, "path": resolve_value(Path(path))}
        return entry.model_copy(update={"params": params})

    return experiment.model_copy(
        update={
            "data": [resolve_value(settings) for settings in experiment.data],
            "split": resolve_value(experiment.split),
            "plugins": [resolve_value(path).resolve() for path in experiment.plugins or [Path()]],
            "models": [resolve_predictions_path(entry) for entry in experiment.models],
        }
    )


def _validate_distinct_test_files(experiment: Experiment, origin: str) -> None:
    """Raise InputError if two different data files have the same predefined test file."""
    data_path_by_test_path: dict[Path, Path] = {}
    for data in experiment.data:
        split = experiment.get_split_settings(data)
        if not isinstance(split, PredefinedSplit):
            continue
        if (other_path := data_path_by_test_path.setdefault(split.test, data.path)) != data.path:
            raise InputError(
                f"{origin}: {other_path.name} and {data.path.name} would share the predefined test "
                f"file {split.test.name}. Give each entry under `data` its own `split`"
            )
