"""The files that `cfbench init` writes: the examples, or a starter experiment for a data file."""

import itertools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from string import Template

from cfbench._formatting.tables import format_config_value
from cfbench._formatting.text import escape_unprintable
from cfbench._io.files import validate_output_path, write_atomically
from cfbench.config.data import DataSettings
from cfbench.config.loading import DEFAULT_CONFIG_PATH, EXAMPLE_DATA_PATH
from cfbench.config.split import RatioSplit, describe_split
from cfbench.data.loading import preprocess_dataset, read_events
from cfbench.datasets.synthetic_ratings import write_synthetic_dataset
from cfbench.splitting.defaults import (
    choose_default_split,
    has_mostly_cold_users,
    is_session_log,
    select_target_event_types,
    should_include_seen,
)

CONFIG_DIRECTORY = Path("configs")
_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has a copy of configs/ in this package. A checkout has it at the repository root.
_BUNDLED_CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / CONFIG_DIRECTORY
    if (_PACKAGE_DIRECTORY / CONFIG_DIRECTORY).is_dir()
    else _PACKAGE_DIRECTORY.parents[1] / CONFIG_DIRECTORY
)
_MAX_RANKING_USERS = 2000  # A starter experiment with a random split samples this many test users.


def write_example_files() -> dict[Path, bool]:
    """Write the example experiments and their data under the working directory.

    Returns:
        Whether each file was written, with the default experiment first. Existing files are kept.
    """
    names = sorted(path.name for path in _BUNDLED_CONFIG_DIRECTORY.glob("*.yaml"))
    paths = [DEFAULT_CONFIG_PATH, *(CONFIG_DIRECTORY / name for name in names), EXAMPLE_DATA_PATH]
    is_new = {path: not os.path.lexists(path) for path in paths}
    for path in filter(is_new.get, is_new):
        if path == EXAMPLE_DATA_PATH:
            validate_output_path(path)
            write_synthetic_dataset(path)
        else:
            _write_text(path, (_BUNDLED_CONFIG_DIRECTORY / path.name).read_text("utf-8"))
    return is_new


def write_starter_config(
    data_path: Path, data_options: Mapping[str, object], log_message: Callable[[str], None]
) -> dict[Path, bool]:
    """Write an experiment file whose split, ranking settings and models suit a data file.

    Args:
        data_path: The file of ratings or events.
        data_options: Further keys of the `data` section.
        log_message: Called with each note about the data or the chosen split.

    Returns:
        One entry: the experiment's path, and False if an identical file already existed. If a
        different file has the name, the new one gets a numeric suffix.
    """
    settings = DataSettings.from_raw({"path": data_path, **data_options}, "the options")
    events = read_events(settings)
    target_event_types = select_target_event_types(events, settings.events)
    is_per_event = is_session_log(events)
    split = choose_default_split(events, target_event_types, is_per_event)
    dataset = preprocess_dataset(events, settings, split)
    ranking: dict[str, object] = {"k": 10}
    if len(dataset.user_ids) > _MAX_RANKING_USERS and split is None:
        ranking["users"] = _MAX_RANKING_USERS
    if target_event_types:
        ranking["events"] = json.dumps(target_event_types, ensure_ascii=False)
    models = _read_resource("implicit.yaml" if settings.is_implicit else "explicit.yaml")
    if split:
        log_message(
            f"{data_path.name} is an event log ({dataset.format_summary()}), so the experiment "
            f"uses a {describe_split(split.model_dump(mode='json'))}"
        )
        if is_per_event:
            ranking["queries"] = "per-event"
            log_message(
                "Nearly all of its test users are new, as short sessions are, so each test event "
                "is predicted from the user's earlier ones (`queries: per-event`)"
            )
        elif has_mostly_cold_users(events, split):
            log_message(
                "Nearly all of its test users are new, so their lists cannot be personalised"
            )
        ranking["repeats"] = should_include_seen(events)
        models += "" if dataset.has_sequence_layout else "  - trending\n"
        models += "  - markov\n" if dataset.has_sequence_layout or is_per_event else ""
        models += "  - repeat\n" if ranking["repeats"] else ""
    for note in dataset.notes:
        log_message(note)
    text = Template(_read_resource("template.yaml")).substitute(
        name=escape_unprintable(data_path.name),
        counts=dataset.format_summary(),
        data=_format_data_section(settings),
        scale=f"[{dataset.values.min():g}, {dataset.values.max():g}]",
        split=_format_flow_mapping(
            (split or RatioSplit()).model_dump(mode="json", exclude_none=True)
        ),
        ranking=_format_flow_mapping(ranking),
        models=models.rstrip(),
    )
    for number in itertools.count(1):
        path = CONFIG_DIRECTORY / f"{dataset.name}{f'-{number}' if number > 1 else ''}.yaml"
        if not os.path.lexists(path):
            break
        if path.is_file() and path.read_bytes() == text.encode():
            return {path: False}
    _write_text(path, text)
    return {path: True}


def _format_data_section(settings: DataSettings) -> str:
    """Format the non-default keys of `settings` as indented YAML, for a file in configs/."""
    path = settings.path.parent.resolve() / settings.path.name
    if path.is_relative_to(Path.cwd()):
        path = Path(os.path.relpath(path, CONFIG_DIRECTORY.resolve()))
    section = settings.model_dump(mode="json", exclude_defaults=True) | {"path": path.as_posix()}
    # JSON is valid YAML, and its quoting keeps any name a string.
    lines = (f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in section.items())
    return "\n".join(lines)


def _format_flow_mapping(settings: Mapping[str, object]) -> str:
    """Format `settings` as a YAML flow mapping, such as {k: 10}."""
    pairs = (f"{key}: {format_config_value(value)}" for key, value in settings.items())
    return "{" + ", ".join(pairs) + "}"


def _read_resource(name: str) -> str:
    return (_PACKAGE_DIRECTORY / name).read_text("utf-8")


def _write_text(path: Path, text: str) -> None:
    """Validate `path`, and write `text` to it atomically in UTF-8."""
    validate_output_path(path)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
