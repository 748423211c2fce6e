"""Disambiguation of display names, and shortening of paths."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

# The display text for each attribute of an object, such as "n_factors = 5". It may be empty.
type AttributeLabels = Mapping[str, str]


def disambiguate_names(
    names: Sequence[str], attribute_labels: Sequence[AttributeLabels]
) -> list[str]:
    """Append to each name, in parentheses, its `attribute_labels` that vary among equal names."""
    objects = list(zip(names, attribute_labels, strict=True))
    distinct_labels = defaultdict(set)
    for name, labels in objects:
        for key, label in labels.items():
            distinct_labels[name, key].add(label)

    def add_suffix(name: str, labels: AttributeLabels) -> str:
        varying_labels = (labels[key] for key in labels if len(distinct_labels[name, key]) > 1)
        suffix = ", ".join(filter(None, varying_labels))
        return f"{name} ({suffix})" if suffix else name

    return [add_suffix(name, labels) for name, labels in objects]


def add_version_suffixes(
    names: Sequence[str], suffix_label: str, version_keys: Sequence[object]
) -> list[str]:
    """Append "(<suffix_label> version N)" to equal names whose `version_keys` differ.

    It is for differences with no readable form, such as a hash. `names` are newest first, and
    version 1 is the oldest.
    """
    distinct_keys: defaultdict[str, list[object]] = defaultdict(list)
    objects = list(zip(names, version_keys, strict=True))
    for name, key in reversed(objects):
        if key not in distinct_keys[name]:
            distinct_keys[name].append(key)
    labels = [
        {suffix_label: f"{suffix_label} version {distinct_keys[name].index(key) + 1}"}
        for name, key in objects
    ]
    return disambiguate_names(names, labels)


def shorten_paths(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its shortest suffix that is unique and keeps every {placeholder}.

    A report is shared with others, who need the files' names but not their local directories.
    """
    parts_by_path = {path: PurePosixPath(path.replace("\\", "/")).parts for path in paths}

    def shorten_path(parts: tuple[str, ...]) -> str:
        others = [other for other in parts_by_path.values() if other != parts]
        n = 1
        while n < len(parts) and (
            any(other[-n:] == parts[-n:] for other in others)
            or any(field in "/".join(parts[:-n]) for field in ("{data}", "{seed}", "{fold}"))
        ):
            n += 1
        return "/".join(parts[-n:]).lstrip("/")

    return {path: shorten_path(parts) for path, parts in parts_by_path.items()}
