"""Parsing YAML to nested dicts, lists and strings, with limits on size and depth.

PyYAML's constructors follow YAML 1.1, where `010` is 8 and `no` is False, and they accept duplicate
keys. This module therefore builds values from the node graph, and keeps scalars as strings.
"""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, override

import yaml

from cfbench.config.base import ensure_list
from cfbench.errors import InputError

MAX_YAML_BYTES = 256 * 1024
MAX_YAML_DEPTH = 20
MAX_YAML_NODES = 100_000
_DEPTH_ERROR_MESSAGE = f"nested more than {MAX_YAML_DEPTH} levels deep"
_ALLOWED_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")]


class _Loader(yaml.BaseLoader):
    """A loader that lets an anchor be redefined, which YAML allows and PyYAML rejects."""

    @override
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


def read_yaml(path: Path) -> Any:
    """Parse the experiment file at `path`. Raise InputError if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the experiment file: {error.strerror}") from None
    if len(content) > MAX_YAML_BYTES:
        raise InputError(
            f"{path}: an experiment file may hold at most {MAX_YAML_BYTES // 1024} KB. "
            "If this is a ratings file, start with `cfbench init FILE`"
        )
    return parse_yaml(content, str(path))


def parse_yaml(content: bytes | str, origin: str) -> Any:
    """Parse one YAML document, or raise an InputError that names `origin` and the line."""
    try:
        root = yaml.compose(content, _Loader)
        return root and _construct_value(root, depth=0, node_counter=itertools.count(1))
    except RecursionError:
        raise InputError(f"{origin}: {_DEPTH_ERROR_MESSAGE}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{origin}{line}: {cause}") from None
    except yaml.YAMLError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{origin}: not YAML text ({cause}). Save it as UTF-8") from None


def to_yaml(settings: Mapping[str, Any]) -> str:
    """Serialise `settings` in key order, with the innermost collections in flow style."""
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _make_node_error(node: Any, message: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=node.start_mark)


def _construct_value(node: Any, depth: int, node_counter: Iterator[int]) -> Any:
    """Convert `node` to a dict, list or string, or to None if it is an empty unquoted scalar.

    Aliases and merge keys (<<) are expanded. `node_counter` counts the nodes of the whole document.
    """
    if depth > MAX_YAML_DEPTH:
        raise _make_node_error(node, _DEPTH_ERROR_MESSAGE)
    if next(node_counter) > MAX_YAML_NODES:
        raise _make_node_error(
            node, f"more than {MAX_YAML_NODES:,} values once aliases are expanded"
        )
    if node.tag not in _ALLOWED_TAGS:
        raise _make_node_error(
            node, f"tags such as {node.tag} are not allowed; write a plain value"
        )
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.value or node.style else None
    if isinstance(node, yaml.SequenceNode):
        return [_construct_value(child, depth + 1, node_counter) for child in node.value]
    mapping: dict[str, Any] = {}
    for key_node, value_node in node.value:
        key = _construct_value(key_node, depth + 1, node_counter)
        value = _construct_value(value_node, depth + 1, node_counter)
        if not isinstance(key, str):
            raise _make_node_error(key_node, "a key must be plain text")
        if key in mapping:
            raise _make_node_error(key_node, f"the key '{key}' is given twice; keep one")
        if key == "<<" and not all(isinstance(source, dict) for source in ensure_list(value)):
            raise _make_node_error(key_node, "<< can only merge mappings")
        mapping[key] = value
    merge_sources = reversed(ensure_list(mapping.pop("<<", [])))
    return {key: value for source in merge_sources for key, value in source.items()} | mapping
