"""The report block with the experiment file and the inputs that reproduce a run or a tuning."""

import copy
import shlex
import textwrap

from cfbench._formatting.text import escape_unprintable, join_names
from cfbench.config.yaml_loader import to_yaml
from cfbench.data.dataset import PREDEFINED_PARTS
from cfbench.models.plugins.source_hash import PLUGIN_SOURCE_DIRECTORY_NAME
from cfbench.report.document import CodeBlock, CollapsibleBlock
from cfbench.report.labels import shorten_paths
from cfbench.results.reader import ResultsDirectory, TuningDirectory


def build_reproduction_block(directory: ResultsDirectory) -> CollapsibleBlock:
    """Return the experiment as YAML with shortened paths, under comments on how to run it."""
    record = directory.record
    experiment = copy.deepcopy(record.experiment)
    experiment.pop("plugins", None)
    [data], split, models = experiment["data"], experiment["split"], experiment["models"]
    # Each field is a (mapping, key) pair whose value is a path.
    data_fields = [(data, "path")]
    data_fields += [(split, key) for key in PREDEFINED_PARTS if isinstance(split.get(key), str)]
    external_fields = [(m["params"], "path") for m in models if m["name"] == "predictions"]
    short_paths = shorten_paths(section[key] for section, key in data_fields + external_fields)
    for section, key in data_fields + external_fields:
        section[key] = short_paths[section[key]]

    command, file_name = ["cfbench", "run", "experiment.yaml"], "experiment.yaml"
    if isinstance(directory, TuningDirectory):
        command = ["cfbench", "tune", directory.model_label, "--config", "experiment.yaml"]
        command += ["--sensitivity"] if directory.has_sensitivity else []
        file_name = "best.yaml"
    comments = [
        f"Save this as experiment.yaml, and run: {shlex.join(command)}",
        "It needs these beside it:",
    ]
    for (section, key), hashes in zip(data_fields, record.data.file_hashes, strict=False):
        comments += [f"  {section[key]}", *(f"    SHA-256 {digest}" for digest in hashes.split())]
    comments += [
        f"  {section[key]}, another tool's predictions" for section, key in external_fields
    ]
    comments += [f"  {_describe_plugin(name, files)}" for name, files in record.plugins.items()]
    comments += _describe_rerun(directory, file_name)
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    comments += textwrap.wrap(f"It ran with {versions}", 78)
    header = "".join(f"# {escape_unprintable(comment)}\n" for comment in comments)
    finished_at = record.finished_at[:16].replace("T", " ")
    summary = f"How to reproduce {directory.name} (finished {finished_at} UTC)"
    return CollapsibleBlock(summary, [CodeBlock(header + to_yaml(experiment))])


def _describe_rerun(directory: ResultsDirectory, file_name: str) -> list[str]:
    """Return comment lines on how to run the directory's own experiment file, `file_name`."""
    source_directory = directory.path / PLUGIN_SOURCE_DIRECTORY_NAME
    has_source = directory.record.plugins and source_directory.is_dir()
    command = ["cfbench", "run", f"{directory.name}/{file_name}", "--data-directory", "DIR"]
    purpose = "refit the best trial" if isinstance(directory, TuningDirectory) else "rerun it"
    return [
        f"To {purpose} from the results directory, put the data files above in DIR, and run:",
        f"  {shlex.join(command)}",
        *([f"That runs the code in its {source_directory.name}/."] if has_source else []),
    ]


def _describe_plugin(model_name: str, file_names: list[str]) -> str:
    if file_names:
        return f"{join_names(file_names)}, the code of {model_name}"
    return f"the package or file that provides {model_name}"
