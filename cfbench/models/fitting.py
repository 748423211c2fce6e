"""Model fitting, shared by `run`, `tune`, `fit` and models that contain other models."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import numpy as np

from cfbench.data.interactions import Ratings
from cfbench.errors import ModelError
from cfbench.models.base import BaseRecommender, IterativeFitMixin
from cfbench.splitting.validation import Validation


def fit_model(
    model: BaseRecommender[Any],
    ratings: Ratings,
    validation: Validation,
    epoch_counts: Sequence[int] = (),
    on_fitted: Callable[[], None] = lambda: None,
) -> None:
    """Fit `model` in place.

    Args:
        model: The model to fit.
        ratings: The training rows.
        validation: Splits inside `ratings`, which the model reads as `self.validation`.
        epoch_counts: Ascending totals of epochs at which to pause, in place of `params.n_epochs`.
        on_fitted: Called at each of `epoch_counts`, or once at the end if there are none.
    """
    model.validate_ratings(ratings)
    model.validation = validation
    # Overflow is reported as divergence when the model predicts, not by numpy's warnings.
    with np.errstate(all="ignore"):
        if epoch_counts:
            assert isinstance(model, IterativeFitMixin)
            for _ in model.fit_epochs(ratings, np.diff([0, *epoch_counts]).tolist()):
                on_fitted()
        else:
            model.fit(ratings)
    del model.validation  # It holds the whole data set.
    if not epoch_counts:
        on_fitted()


@contextmanager
def convert_model_errors(prefix: str = "") -> Iterator[None]:
    """Raise any failure in the block as a ModelError, since a plug-in can raise anything."""
    try:
        yield
    except CancelledError:
        raise
    except (Exception, SystemExit) as error:
        type_name = "" if isinstance(error, ModelError) else f"{type(error).__name__}: "
        raise ModelError(f"{prefix}{type_name}{error}") from error
