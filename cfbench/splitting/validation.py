"""Validation splits inside the training part of a split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from cfbench._arrays import Array
from cfbench.config.experiment import RankingSettings
from cfbench.config.split import BacktestSplit
from cfbench.splitting.folds import iter_validation_rows
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.split import Split
from cfbench.splitting.splitters import SplitRows


@dataclass(frozen=True, eq=False)
class Validation:
    """Validation splits of the training data, which a model reads as `self.validation` in `fit`.

    They are of the same kind as the experiment's split, so that a model which selects parameters or
    blends members is validated in the way that it will be tested. They contain no test rows,
    and no cv rows unless the split has `validation: cv` or `refit`. `Validation()` has no splits.
    """

    _protocol: EvaluationProtocol | None = None
    _train_rows: Array | None = None
    _cv_validation_rows: SplitRows | None = None

    @classmethod
    def from_split(cls, split: Split) -> Validation:
        """Create the validation for a model that is fitted on `split.train`."""
        protocol = replace(split.protocol, relevance_threshold=split.protocol.ranking.relevant)
        return cls(protocol, split.event_rows.train, split.cv_validation_rows)

    @property
    def ranking(self) -> RankingSettings:
        """The experiment's `ranking` settings, such as `k` and `repeats`, or else the defaults."""
        return self._protocol.ranking if self._protocol else RankingSettings()

    @property
    def is_time_based(self) -> bool:
        """Whether each user's test rows come after their history.

        That holds under a temporal or leave-last-out split, and for held-out users of ordered data.
        """
        return bool(self._protocol and self._protocol.is_sequential)

    @property
    def split_kind(self) -> str:
        """The `kind` of the experiment's split, such as "random" or "temporal".

        It is "kfold" instead of "random" when a model is fitted on all rows to be saved.
        """
        return self._protocol.split_settings.kind if self._protocol else "random"

    def splits(self, folds: int | None = None, start: int = 0) -> Iterator[Split]:
        """Yield the validation splits, each built on demand. Very small data may have none.

        Fit on `split.train`. Score `split.pairs.select_rows(split.test)` against
        `split.ratings[split.test]`, or lists on `split.get_ranking_test_set()`. Each split has its
        own user and item indices, which differ from those of the ratings that `fit` received.
        If users are held out, `split.held_out_histories` is the input to predict their ratings.

        Args:
            folds: The maximum number of splits. If it is above 1 and the split is not by time, they
                are the folds of k-fold cross-validation. If None, there are one to three: as many
                as it takes to hold out 3,000 users or 50,000 rows in total. Under `validation: cv`
                there is only one.
            start: The number of splits to skip.
        """
        if protocol := self._protocol:
            for rows in islice(self._iter_rows(folds), start, None):
                yield Split(protocol, rows)

    def format_description(self, n_folds: int | None) -> str:
        """Describe `splits(n_folds)` in a phrase, as in "3-fold cross-validation inside train"."""
        n = self.count_folds(n_folds)
        if self._cv_validation_rows:
            return "validation on cv"
        if self._protocol and self._protocol.holds_out_users:
            if n_folds and n_folds > 1:
                return f"{n}-fold cross-validation over the users of train"
            return f"validation on {n} held-out {'tenths' if n > 1 else 'tenth'} of train's users"
        if self._protocol and isinstance(settings := self._protocol.split_settings, BacktestSplit):
            return f"validation on the last {n} × {settings.period} of train"
        if self.split_kind == "leave-last-out":
            return f"validation on each user's last {f'{n} items' if n > 1 else 'item'} in train"
        if n_folds and n_folds > 1 and not self.is_time_based:
            return f"{n}-fold cross-validation inside train"
        if self.is_time_based:
            return f"validation on the latest {f'{n} tenths' if n > 1 else 'tenth'} of train"
        return f"validation on {n} held-out {'tenths' if n > 1 else 'tenth'} of train"

    def iter_fold_sizes(self, n_folds: int | None = None) -> Iterator[int]:
        """Yield the number of held-out events of each of `splits(n_folds)`, without building it."""
        return (len(rows.test) for rows in self._iter_rows(n_folds))

    def count_folds(self, n_folds: int | None = None) -> int:
        """Return the number of splits that `splits(n_folds)` yields."""
        return sum(1 for _ in self.iter_fold_sizes(n_folds))

    def _iter_rows(self, n_folds: int | None) -> Iterator[SplitRows]:
        if self._cv_validation_rows:
            yield self._cv_validation_rows
        elif self._protocol and self._train_rows is not None:
            yield from iter_validation_rows(self._protocol, self._train_rows, n_folds)
