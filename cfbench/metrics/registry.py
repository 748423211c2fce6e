"""The registry of metrics, and functions that compute all the metrics of one type."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cfbench._arrays import FloatArray, IndexArray
from cfbench.errors import InputError, format_unknown_name
from cfbench.metrics import ranking, rating
from cfbench.splitting.queries import RankingTestSet


class Metric(NamedTuple):
    """The definition of a metric.

    Attributes:
        title: The name in tables and plots.
        required_output: The model output that the metric evaluates.
        higher_is_better: The direction of improvement.
        compute: A function of ratings and predictions, of `Hits`, or of `ItemExposure`.
        is_per_user: False for an aggregate over all lists, which has no confidence interval.
    """

    title: str
    required_output: Literal["predictions", "lists"]
    higher_is_better: bool
    compute: Callable[..., Any]
    is_per_user: bool = True

    def to_loss(self, value: float) -> float:
        """Return `value`, negated if necessary so that lower is better."""
        return -value if self.higher_is_better else value


METRICS = {
    "rmse": Metric("RMSE", "predictions", False, rating.compute_rmse),
    "mae": Metric("MAE", "predictions", False, rating.compute_mae),
    "r2": Metric("R²", "predictions", True, rating.compute_r2),
    "precision": Metric("precision", "lists", True, ranking.compute_precision),
    "recall": Metric("recall", "lists", True, ranking.compute_recall),
    "ndcg": Metric("NDCG", "lists", True, ranking.compute_ndcg),
    "coverage": Metric("coverage", "lists", True, ranking.compute_coverage, is_per_user=False),
    "map": Metric("MAP", "lists", True, ranking.compute_average_precision),
    "mrr": Metric("MRR", "lists", True, ranking.compute_reciprocal_rank),
    "hit_rate": Metric("hit rate", "lists", True, ranking.compute_hit_rate),
    "novelty": Metric("novelty", "lists", True, ranking.compute_novelty, is_per_user=False),
    "tail_share": Metric(
        "tail share", "lists", True, ranking.compute_tail_share, is_per_user=False
    ),
    "gini": Metric("Gini", "lists", False, ranking.compute_gini, is_per_user=False),
    "capped_recall": Metric("capped recall", "lists", True, ranking.compute_capped_recall),
}
RATING_METRICS = [name for name in METRICS if METRICS[name].required_output == "predictions"]
RANKING_METRICS = [name for name in METRICS if METRICS[name].required_output == "lists"]
# The metrics by which models are sorted and tuned, unless the user specifies another.
DEFAULT_RATING_METRIC = "rmse"
DEFAULT_RANKING_METRIC = "ndcg"


def normalize_metric_name(metric: str) -> str:
    """Replace the alias "hr", which next-item papers use, by "hit_rate"."""
    return re.sub(r"^hr(?=@|$)", "hit_rate", metric)


def get_metric(name: str) -> Metric:
    """Return the metric called `name`. A cutoff, as in ndcg@10, is appended to its title.

    Raises:
        InputError: If the metric is unknown, or its cutoff is invalid.
    """
    base_name, at_sign, k = name.partition("@")
    if base_name not in METRICS:
        raise InputError(format_unknown_name("metric", base_name, METRICS))
    if at_sign and not (base_name in RANKING_METRICS and k.isdecimal() and k == str(int(k)) != "0"):
        raise InputError(
            f"metric '{name}': only a ranking metric takes a cutoff, which must be a positive "
            "integer, as in ndcg@10"
        )
    return METRICS[base_name]._replace(title=METRICS[base_name].title + at_sign + k)


def compute_rating_metrics(ratings: FloatArray, predictions: FloatArray) -> dict[str, float]:
    """Return every rating metric by name, and the number of ratings as "n"."""
    scores = {name: METRICS[name].compute(ratings, predictions) for name in RATING_METRICS}
    return {"n": len(ratings), **scores}


def compute_ranking_metrics(
    test_set: RankingTestSet, top_items: IndexArray, k: int
) -> dict[str, float]:
    """Return every ranking metric of `top_items[:, :k]` by name, or NaNs if there are no lists."""
    if not len(top_items):
        return dict.fromkeys(RANKING_METRICS, math.nan)
    hits = ranking.compute_hits(test_set, top_items, k)
    exposure = ranking.compute_exposure(test_set, top_items, k)
    return {
        name: float(np.mean(metric.compute(hits if metric.is_per_user else exposure)))
        for name, metric in METRICS.items()
        if name in RANKING_METRICS
    }


class MeanStd(NamedTuple):
    """The mean and the sample standard deviation of a metric over seeds and folds."""

    mean: float = math.nan
    std: float = math.nan

    @classmethod
    def from_values(cls, values: Sequence[float]) -> MeanStd:
        """Summarise `values`. NaN propagates, and the `std` of a single value is NaN."""
        std = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        return cls(float(np.mean(values)), std)
