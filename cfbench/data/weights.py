"""Transforms from ratings or interaction weights to the matrix entries that rankers use."""

from typing import Literal

import numpy as np

from cfbench._arrays import FloatArray

type ValueMode = Literal["auto", "ones", "log", "raw"]


def transform_values(values: FloatArray, mode: ValueMode, weight_unit: float | None) -> FloatArray:
    """Map each value v to 1 ("ones"), log(1 + v) ("log") or v ("raw").

    "auto" is log2(1 + v / weight_unit), or 1 if `weight_unit` is None. A typical pair then counts
    as 1 on any scale of weights, so that the rankers' default penalties still apply.
    """
    match mode:
        case "auto" if weight_unit is not None:
            return np.log2(1 + values / weight_unit)
        case "auto" | "ones":
            return np.ones_like(values)
        case "log":
            return np.log1p(values)
        case "raw":
            return values
    raise ValueError(f"values must be 'auto', 'ones', 'log' or 'raw', got {mode!r}")
