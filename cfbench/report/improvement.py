"""The relative improvement of the reference model over its best baseline, and its significance."""

import math
from typing import NamedTuple

from cfbench._formatting.tables import Cell
from cfbench.metrics.registry import get_metric
from cfbench.report.significance import MetricComparison

SIGNIFICANCE_MARK = "*"


class Improvement(NamedTuple):
    """The difference between the reference model and the best other single model.

    Attributes:
        baseline_name: The display name of that other model.
        baseline_score: Its mean test score.
        gain: The difference of the mean scores, which is positive if the reference is better.
        is_tested: Whether the difference has a p-value.
        is_significant: Whether it is significant, in either direction.
    """

    baseline_name: str
    baseline_score: float
    gain: float
    is_tested: bool
    is_significant: bool

    @property
    def is_relative(self) -> bool:
        """Whether `baseline_score` is positive at four decimals, so that a ratio is meaningful."""
        return round(self.baseline_score, 4) > 0

    def to_cell(self) -> Cell:
        """Format the gain as a percentage of the baseline's score, or else as a difference."""
        if self.is_relative:
            value = self.gain / self.baseline_score
            text = f"{value:+.{1 if abs(value) >= 0.01 else 2}%}" if value else "0%"
        else:
            value, text = self.gain, f"Δ {self.gain:+.4f}"
        return Cell(text, value, superscript=SIGNIFICANCE_MARK if self.is_significant else "")


def compute_improvement(comparison: MetricComparison) -> Improvement | None:
    """Compare the reference of `comparison` with the best other single model, if there is one.

    The p-value is that of `comparison.differences`. Its max-T correction holds for all of the
    reference's comparisons at once, and therefore for the one that is selected by its score.
    """
    results = comparison.model_results  # Best first.
    indices = (i for i, result in enumerate(results) if result.is_single_model)
    index = next((i for i in indices if i != comparison.reference_index), None)
    if index is None or not comparison.has_best_model:
        return None
    metric, differences = comparison.metric, comparison.differences
    score = comparison.reference_result.get_score(metric).mean
    baseline_score, to_loss = results[index].get_score(metric).mean, get_metric(metric).to_loss
    return Improvement(
        baseline_name=results[index].display_name,
        baseline_score=baseline_score,
        gain=to_loss(baseline_score) - to_loss(score),
        is_tested=not math.isnan(differences.p_values[index]),
        is_significant=differences.is_significant(index),
    )
