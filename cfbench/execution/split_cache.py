"""The splits of one data set, each built once and shared by all tasks that use it."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

from cfbench.config.experiment import RankingSettings
from cfbench.config.split import KFoldSplit, SplitSettings
from cfbench.data.dataset import Dataset
from cfbench.data.relevance import infer_relevance_threshold
from cfbench.metrics.confusion import RatingLevels
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.split import Split
from cfbench.splitting.splitters import (
    EMPTY_ROWS,
    SplitRows,
    build_train_only_split,
    merge_cv_into_train,
    split_dataset,
)
from cfbench.splitting.validation import Validation

_MAX_CACHED_ROWS = 12_000_000
_MIN_VALIDATION_CAPACITY = 3  # A parameter search uses each validation split in every round.


@dataclass(frozen=True, order=True)
class SplitKey:
    """The identity of one split of a data set.

    Attributes:
        seed: The seed of the split.
        fold: The index of the fold.
        is_all_train: Whether no rows are held out, as when a model is fitted to be saved.
        inner_fold: For a validation split inside that split's train: its index, and the requested
            number of folds (0 for the default). Otherwise empty.
    """

    seed: int
    fold: int = 0
    is_all_train: bool = False
    inner_fold: tuple[int, ...] = ()


class SplitCache:
    """A thread-safe LRU cache that builds splits on demand.

    Attributes:
        ranking: The experiment's ranking settings, or the defaults if it has none.
        has_ranking: Whether the experiment has ranking settings.
        constructor_args: The arguments that create an equivalent empty cache.
        capacity: The maximum number of cached splits. Validation splits are counted separately.
    """

    def __init__(
        self, dataset: Dataset, settings: SplitSettings, ranking: RankingSettings | None
    ) -> None:
        self.dataset, self.settings = dataset, settings
        self.ranking = ranking or RankingSettings()
        self.has_ranking = ranking is not None
        self.constructor_args = (dataset, settings, ranking)
        self.capacity = min(max(_MAX_CACHED_ROWS // len(dataset), 1), 1000)
        self._splits: dict[SplitKey, Split] = {}  # The least recently used is first.
        self._lock = threading.RLock()

    @override
    def __reduce__(self) -> tuple[type[SplitCache], tuple[object, ...]]:
        """Pickle an empty cache. Dask copies it between workers, and each builds its own splits."""
        return SplitCache, self.constructor_args

    def __getitem__(self, key: SplitKey) -> Split:
        with self._lock:
            if (split := self._splits.pop(key, None)) is None:
                self._evict_splits(is_validation=bool(key.inner_fold))
                split = self._build_split(key)
            self._splits[key] = split
            return split

    def _evict_splits(self, is_validation: bool) -> None:
        """Evict validation splits, or the other splits, until there is capacity for one more."""
        capacity = max(self.capacity, _MIN_VALIDATION_CAPACITY) if is_validation else self.capacity
        keys = [key for key in self._splits if bool(key.inner_fold) == is_validation]
        for key in keys[: max(len(keys) + 1 - capacity, 0)]:
            del self._splits[key]

    def _build_split(self, key: SplitKey) -> Split:
        if key.inner_fold:
            index, n_folds = key.inner_fold
            validation = Validation.from_split(self[replace(key, inner_fold=())])
            return next(validation.splits(n_folds or None, start=index))
        protocol = EvaluationProtocol(
            self.dataset, self.settings, self.ranking, key.seed, self.ranking.relevant
        )
        dataset, settings = self.dataset, self.settings
        rows = cv_validation_rows = None
        if settings.validation == "cv":
            rows = split_dataset(dataset, settings, key.seed, key.fold)
            cv_validation_rows = SplitRows(rows.train, EMPTY_ROWS, rows.cv, rows.history)
        if key.is_all_train:
            # Validation assumes that a random split's train is shuffled, and these rows are not.
            if settings.kind == "random":
                protocol = replace(protocol, split_settings=KFoldSplit())
            return Split(protocol, build_train_only_split(dataset, settings), cv_validation_rows)
        rows = rows or split_dataset(dataset, settings, key.seed, key.fold)
        if settings.refit:
            rows = merge_cv_into_train(dataset, rows, settings, key.seed)
        if self.has_ranking:
            protocol = replace(protocol, relevance_threshold=self.relevance_threshold)
        return Split(protocol, rows, cv_validation_rows)

    def get_validation_keys(
        self, split_key: SplitKey, fold_count: int | None, is_ranking: bool
    ) -> list[SplitKey]:
        """Return the keys of the validation splits inside `split_key` that can be scored.

        Args:
            split_key: The split whose train is divided.
            fold_count: The requested number of folds, or None for the default.
            is_ranking: Whether a split needs a user with a relevant row, instead of any test row.
        """
        with self._lock:
            n_splits = Validation.from_split(self[split_key]).count_folds(fold_count)
            keys = [replace(split_key, inner_fold=(i, fold_count or 0)) for i in range(n_splits)]
            if is_ranking:
                return [key for key in keys if len(self[key].get_ranking_test_set())]
            return [key for key in keys if "test" in self[key].part_slices]

    @cached_property
    def relevance_threshold(self) -> float:
        """The minimum relevant rating, which is the same for all splits.

        By default it is inferred from the rows that no split tests, or from all rows if the test
        rows depend on the seed.
        """
        dataset, settings = self.dataset, self.settings
        if self.ranking.relevant is not None:
            return self.ranking.relevant
        if dataset.is_implicit:
            return -float("inf")
        if settings.is_seed_dependent:
            return infer_relevance_threshold(dataset.values, dataset.scale)
        train_rows = split_dataset(dataset, settings, seed=0, fold=settings.fold_indices[0]).train
        return infer_relevance_threshold(dataset.values[train_rows], dataset.scale)

    @cached_property
    def rating_levels(self) -> RatingLevels:
        """The classes of the confusion matrices, which are the same for all splits."""
        return RatingLevels.from_ratings(self.dataset.values, self.dataset.scale)
