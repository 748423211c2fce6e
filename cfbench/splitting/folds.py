"""Assignment of a split's training rows to validation folds that mirror that split."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from cfbench._arrays import IntArray
from cfbench.config.split import (
    BacktestSplit,
    LeaveLastOutSplit,
    RatioSplit,
    SplitSettings,
    UserHoldoutSplit,
)
from cfbench.data.dataset import Dataset
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.splitters import (
    SplitRows,
    find_users,
    hold_out_users,
    split_kfold,
    split_rows,
)

# By default a validation fold holds out a tenth of train, so its fit is close to the final one.
_DEFAULT_PARTITION_COUNT = 10
_LATEST_TENTH_SPLIT = RatioSplit(kind="temporal", train=Decimal("0.9"), test=Decimal("0.1"))
# By default, validation folds are added until one of these three totals is reached.
_MAX_VALIDATION_FOLDS = 3
_TARGET_VALIDATION_USERS = 3000
_TARGET_VALIDATION_ROWS = 50_000


def iter_validation_rows(
    protocol: EvaluationProtocol, train_rows: IntArray, n_folds: int | None = None
) -> Iterator[SplitRows]:
    """Yield splits of `train_rows` whose test parts are the validation rows.

    If the outer split is chronological, they go back from the end of `train_rows`, the latest
    first. Otherwise they are folds of k-fold cross-validation, over the users if the outer split
    holds out users. If `n_folds` is None, there are as many as a stable score needs, up to
    `_MAX_VALIDATION_FOLDS`.
    """
    dataset, settings, seed = protocol.dataset, protocol.split_settings, protocol.seed

    def iter_kfold_splits(indices: IntArray) -> Iterator[SplitRows]:
        k = min(n_folds if n_folds and n_folds > 1 else _DEFAULT_PARTITION_COUNT, len(indices))
        # A random split's train is already shuffled, so this matches scikit-learn's `cv=k` folds.
        shuffle_seed = None if settings.kind == "random" else seed
        return (split_kfold(indices, k, shuffle_seed, fold) for fold in range(k) if k > 1)

    if settings.is_chronological:
        splits = _iter_chronological_folds(dataset, train_rows, settings)
    elif protocol.holds_out_users:
        splits = (
            hold_out_users(dataset, train_rows, users, _get_history_ratio(settings), seed)
            for users in iter_kfold_splits(find_users(dataset, train_rows))
        )
    else:
        splits = iter_kfold_splits(train_rows)
    n_users = n_rows = 0
    for rows in islice(splits, n_folds or _MAX_VALIDATION_FOLDS):
        yield rows
        n_users += len(find_users(dataset, rows.test))
        n_rows += len(rows.test)
        is_sufficient = n_users >= _TARGET_VALIDATION_USERS or n_rows >= _TARGET_VALIDATION_ROWS
        if not n_folds and is_sufficient:
            return


def _get_history_ratio(settings: SplitSettings) -> Decimal:
    """Return the fraction of a validation user's rows that are history.

    For a `history` file it is the default, since measuring it would read the test file.
    """
    if isinstance(settings, UserHoldoutSplit):
        return settings.history
    return UserHoldoutSplit().history if settings.has_history else Decimal(0)


def _iter_chronological_folds(
    dataset: Dataset, train_rows: IntArray, settings: SplitSettings
) -> Iterator[SplitRows]:
    """Hold out the latest of `train_rows`, then the latest of the rest, until a part is empty."""
    fold_settings: SplitSettings = _LATEST_TENTH_SPLIT
    if isinstance(settings, LeaveLastOutSplit):
        fold_settings = LeaveLastOutSplit(ties=settings.ties)
    else:
        train_rows = dataset.sort_rows_by_time(train_rows)
        if isinstance(settings, BacktestSplit):
            fold_settings = BacktestSplit(period=settings.period)
    while True:
        rows = split_rows(dataset, train_rows, fold_settings)
        if isinstance(fold_settings, BacktestSplit) and len(rows.train) < len(rows.test):
            # Too few rows precede the period.
            rows = split_rows(dataset, train_rows, _LATEST_TENTH_SPLIT)
        if not len(rows.train) or not len(rows.test):
            return
        yield rows
        train_rows = rows.train
