"""Validation and clipping of model output, so that no model has to implement either."""

import math
from typing import Any

import numpy as np

from cfbench._arrays import CHUNK_SIZE, Array, FloatArray, map_chunks
from cfbench.errors import ModelError
from cfbench.models.base import Estimator

type RatingScale = tuple[float, float]

# A prediction that is more than this many scale widths outside the scale indicates divergence.
_MAX_SCALE_WIDTHS = 10


def validate_shape(output: Any, expected_shape: tuple[int, ...], method_name: str) -> None:
    """Raise ModelError unless the array that `method_name` returned has `expected_shape`."""
    if output.shape != expected_shape:
        raise ModelError(
            f"{method_name} returned an array of shape {output.shape}; expected {expected_shape}"
        )


def to_score_matrix(raw_scores: Array, expected_shape: tuple[int, int], method_name: str) -> Array:
    """Convert what `method_name` returned to a writable, contiguous float array."""
    scores = np.ascontiguousarray(raw_scores)
    validate_shape(scores, expected_shape, method_name)
    dtype = np.float32 if scores.dtype == np.float32 else np.float64
    return scores.astype(dtype, copy=not scores.flags.writeable)


def validate_no_divergence(raw_scores: Array, scale: RatingScale | None) -> None:
    """Raise ModelError if a score is not finite, or is far outside `scale`.

    Call it before clipping, which would hide the divergence. `scale` is None for ranking scores.
    """
    margin = _MAX_SCALE_WIDTHS * max(scale[1] - scale[0], 1) if scale else 0
    low, high = scale or (-np.inf, np.inf)
    for extreme in (raw_scores.max(), raw_scores.min()) if raw_scores.size else ():
        if not (math.isfinite(extreme) and low - margin <= extreme <= high + margin):
            scale_text = f" on a scale of {low:g} to {high:g}" if scale else ""
            raise ModelError(
                f"the fit diverged: it predicts {extreme:.4g}{scale_text}. Lower the learning "
                "rate or increase the regularisation"
            )


def validate_and_clip(
    raw_predictions: FloatArray, scale: RatingScale | None, clip: bool
) -> FloatArray:
    """Check `raw_predictions` for divergence, and clip them to `scale` if `clip` is true."""
    validate_no_divergence(raw_predictions, scale)
    return raw_predictions.clip(*scale) if clip and scale else raw_predictions


def get_output_scale(model: Estimator[Any], scale: RatingScale) -> RatingScale | None:
    """Return `scale` if `model` predicts ratings, or None if its scores are unbounded."""
    return scale if model.tags.gives_ratings else None


def predict_and_validate(model: Any, inputs: Any, scale: RatingScale, clip: bool) -> FloatArray:
    """Return the validated predictions of a Model for Pairs, or of an Ensemble for Evidence."""
    if model.tags.predicts_in_pieces and len(inputs) > CHUNK_SIZE:
        return map_chunks(
            len(inputs),
            lambda rows: predict_and_validate(model, inputs.select_rows(rows), scale, clip),
        )
    with np.errstate(all="ignore"):
        predictions = np.asarray(model.predict(inputs), np.float64)
    validate_shape(predictions, (len(inputs),), "predict")
    return validate_and_clip(predictions, get_output_scale(model, scale), clip)
