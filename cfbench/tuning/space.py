"""Search spaces: the values that a search may try for each parameter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """A numeric interval for a search to sample from. Integer bounds give integer values.

    Attributes:
        low: The minimum value, inclusive.
        high: The maximum value, inclusive.
        log: Whether to sample on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = False


type Domain = Range | tuple[Any, ...]  # One parameter's interval, or its discrete choices.
type SearchSpace = Mapping[str, Domain]
