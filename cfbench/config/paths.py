"""Conversion of the paths stored in a results directory, which are relative so that it can move."""

import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

type JsonDocument = dict[str, Any]  # A serialised experiment, or the content of run.json.


def relativize_paths(document: JsonDocument, directory: Path) -> JsonDocument:
    """Return a copy of `document` to be stored in `directory`, with relative paths."""
    return _convert_paths(document, partial(_relativize_path, directory.resolve()))


def resolve_paths(document: JsonDocument, directory: Path) -> JsonDocument:
    """Return a copy of a `document` that was read from `directory`, with absolute paths."""
    directory = directory.resolve()
    return _convert_paths(document, lambda path: os.path.normpath(directory / expand_home(path)))


def expand_home(path: str | Path) -> str:
    """Expand a leading ~. Path.expanduser would raise for ~name.csv, or with no home directory."""
    return os.path.expanduser(path)  # noqa: PTH111


def _relativize_path(directory: Path, absolute_path: str) -> str:
    """Return `absolute_path` relative to `directory`, or to ~ if only the former is under ~."""
    path, home = Path(absolute_path), Path(expand_home("~")).resolve()
    if path.is_relative_to(home) and not directory.is_relative_to(home):
        # A path relative to `directory` would reveal the user name.
        return ("~" / path.relative_to(home)).as_posix()
    if path.anchor != directory.anchor:  # Windows has no relative path between drives.
        return absolute_path
    return path.relative_to(directory, walk_up=True).as_posix()


def _convert_paths(document: JsonDocument, convert_path: Callable[[str], str]) -> JsonDocument:
    """Return a deep copy of `document` with `convert_path` applied once to each path."""
    document = copy.deepcopy(document)
    # Deduplicate by identity, since two sections of a document can share an object.
    fields = {(id(parent), key): parent for parent, key in _iter_path_fields(document)}
    for (_, key), parent in fields.items():
        parent[key] = convert_path(parent[key])
    return document


def _iter_path_fields(document: JsonDocument) -> Iterator[tuple[Any, str | int]]:
    """Yield the container and the key of each path in `document`."""
    experiment = document.get("experiment", document)
    [data], split = experiment["data"], experiment["split"]
    yield data, "path"
    if split["kind"] == "predefined":
        yield from ((split, key) for key in ("history", "cv", "test") if key in split)
    plugins = experiment.get("plugins", [])
    yield from ((plugins, index) for index in range(len(plugins)))
    for model in [*experiment["models"], *document.get("models", [])]:
        if model["name"] == "predictions":
            yield model["params"], "path"
