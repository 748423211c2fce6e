"""The settings that a split shares with the validation splits inside it."""

from dataclasses import dataclass

from cfbench.config.experiment import RankingSettings
from cfbench.config.split import SplitSettings
from cfbench.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class EvaluationProtocol:
    """How a data set is split, and how its recommendation lists are scored.

    Attributes:
        seed: The seed for shuffling rows and for sampling the users to evaluate.
        relevance_threshold: The minimum relevant rating, or None to infer it from each train.
    """

    dataset: Dataset
    split_settings: SplitSettings
    ranking: RankingSettings
    seed: int
    relevance_threshold: float | None = None

    @property
    def holds_out_users(self) -> bool:
        """Whether the test users are new to the model, which knows them only by their histories."""
        return self.split_settings.holds_out_users(self.ranking.is_per_event)

    @property
    def is_sequential(self) -> bool:
        """Whether the task is to predict each user's later events from their earlier ones."""
        is_chronological = self.split_settings.is_chronological
        return is_chronological or (self.holds_out_users and self.dataset.is_ordered)
