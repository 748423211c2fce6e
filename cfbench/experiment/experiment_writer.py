"""The writer of a results directory's experiment file, and of the plug-in source that it needs."""

from pathlib import Path
from typing import Any

from cfbench.config.paths import relativize_paths
from cfbench.config.yaml_loader import to_yaml
from cfbench.experiment.plan import ExperimentPlan
from cfbench.models.plugins.loader import get_plugin_files
from cfbench.models.plugins.source_hash import PLUGIN_SOURCE_DIRECTORY_NAME


def write_experiment_file(path: Path, plan: ExperimentPlan, settings: dict[str, Any]) -> None:
    """Write `settings` to `path`, and beside it the source of the local plug-ins of `plan`.

    The file's `plugins` then names only that copy, so that it runs without the original.
    """
    settings = relativize_paths(settings, path.parent)
    files = {
        file
        for spec in plan.specs.values()
        for file in get_plugin_files(spec.name, spec.model_class).items()
    }
    # Plug-ins on sys.path can have different modules of one name, which no directory can hold.
    if files and len(dict(files)) == len(files):
        settings["plugins"] = [PLUGIN_SOURCE_DIRECTORY_NAME]
        for relative_path, content in files:
            destination = path.parent / PLUGIN_SOURCE_DIRECTORY_NAME / relative_path
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_bytes(content)
    path.write_text(to_yaml(settings), "utf-8")
