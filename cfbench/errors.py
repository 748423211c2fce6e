"""The public exception types, and helpers that build their messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher

_MIN_SIMILARITY = 0.75  # The SequenceMatcher ratio from which a name is suggested.


class InputError(ValueError):
    """A file, setting or option is invalid. The message gives the cause and the remedy."""


class ModelError(RuntimeError):
    """A model failed to fit or to predict. In a run, the other models continue."""


class ClusterError(RuntimeError):
    """The cluster failed after the run had started."""


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prefix `location` to the message of an InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error.__cause__


@contextmanager
def reject_surrogates() -> Iterator[None]:
    """Raise InputError if the block tries to encode a path or a setting with a lone surrogate."""
    try:
        yield
    except UnicodeEncodeError as error:
        if error.reason != "surrogates not allowed":
            raise
        excerpt = error.object[max(error.start - 30, 0) : error.end + 30]
        raise InputError(
            f"{excerpt!a} is not valid Unicode: it has a lone surrogate, as a file name in a "
            "legacy encoding does. Rename it, or remove that character"
        ) from None


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Return the error message for an unknown `name`, with a suggestion and all `valid_names`.

    `kind` is the noun for what is named, such as "key" or "metric".
    """
    names = list(valid_names)
    if not names:
        return f"unknown {kind} '{name}': no {kind} is accepted here"
    closest_name = _find_closest_name(str(name).lower()[:100], names)
    suggestion = f" Did you mean '{closest_name}'?" if closest_name else ""
    return f"unknown {kind} '{name}'.{suggestion} Choose from: {', '.join(names)}"


def _find_closest_name(query: str, names: list[str]) -> str | None:
    """Return the name that the lowercase `query` probably misspells or abbreviates, or None."""
    similarities = {name: SequenceMatcher(None, query, name.lower()).ratio() for name in names}
    closest_name = max(similarities, key=lambda name: similarities[name])
    if similarities[closest_name] >= _MIN_SIMILARITY:
        return closest_name
    # One transposed or doubled letter gives a short name a low ratio, but the same character set.
    matches = [name for name in names if set(name.lower()) == set(query)]
    matches = matches or [name for name in names if query in re.split(r"[-_. ]", name.lower())]
    return matches[0] if len(matches) == 1 else None
