"""Assignment of a data set's rows to train, cv and test, and to held-out users' histories."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cfbench._arrays import Array, FloatArray, IntArray
from cfbench.config.split import (
    BacktestSplit,
    DateSplit,
    KFoldSplit,
    LeaveLastOutSplit,
    PredefinedSplit,
    RatioSplit,
    SplitSettings,
    UserHoldoutSplit,
    format_timestamp,
)
from cfbench.data.dataset import PREDEFINED_PARTS, Dataset
from cfbench.data.filters import compute_k_core_mask
from cfbench.data.histories import count_later_baskets, find_basket_starts
from cfbench.data.sparse import group_rows
from cfbench.data.time_range import find_end_time
from cfbench.errors import InputError

EMPTY_ROWS = np.zeros(0, np.int64)
SCORED_PARTS = ("train", "cv", "test")


class SplitRows(NamedTuple):
    """The row indices of each part. If the rows are ordered events, a pair can be in several parts.

    `history` is the model's input for held-out users. It is neither fitted nor scored.
    """

    train: Array
    cv: Array
    test: Array
    history: Array = EMPTY_ROWS


def split_dataset(dataset: Dataset, settings: SplitSettings, seed: int, fold: int = 0) -> SplitRows:
    """Split `dataset` as `settings` specifies, and apply its `min_rating_counts`.

    Raises:
        InputError: If a part would be empty, or the split needs timestamps that `dataset` lacks.
    """
    _validate_time_order(dataset, settings)
    is_temporal = settings.kind == "temporal"
    all_rows = dataset.chronological_order if is_temporal else np.arange(len(dataset))
    rows = _apply_min_rating_counts(dataset, split_rows(dataset, all_rows, settings, seed, fold))
    is_optional = {"cv": not settings.has_cv, "history": not settings.has_history}
    parts = rows._asdict().items()
    empty_parts = [name for name, part in parts if not len(part) and not is_optional.get(name)]
    if isinstance(settings, KFoldSplit) and len(dataset) < settings.folds:
        empty_parts = ["a fold"]
    if empty_parts:
        explanation = _explain_empty_parts(dataset, settings, fold, empty_parts)
        raise InputError(f"{dataset.name}: {explanation}")
    return rows


def build_train_only_split(dataset: Dataset, settings: SplitSettings) -> SplitRows:
    """Put all rows in train, for a model to be saved.

    Of a predefined split's other files, only cv is used, and only with `refit`.
    """
    _validate_time_order(dataset, settings)
    if isinstance(settings, PredefinedSplit) and settings.refit:
        refit_rows = merge_cv_into_train(dataset, split_dataset(dataset, settings, 0), settings, 0)
        return SplitRows(refit_rows.train, EMPTY_ROWS, EMPTY_ROWS)
    rows = SplitRows(dataset.main_file_rows, EMPTY_ROWS, EMPTY_ROWS)
    rows = _apply_min_rating_counts(dataset, rows)
    if not len(rows.train):
        raise InputError(f"{dataset.name}: {_explain_empty_parts(dataset, settings, 0, ['train'])}")
    return rows


def split_rows(
    dataset: Dataset, rows: IntArray, settings: SplitSettings, seed: int = 0, fold: int = 0
) -> SplitRows:
    """Split `rows` with the splitter for `settings`. A temporal one needs `rows` oldest first."""
    match settings:
        case RatioSplit(kind="random"):
            return split_randomly(rows, settings, seed)
        case RatioSplit(kind="per-user"):
            return _split_per_user(dataset, rows, settings, seed)
        case RatioSplit():
            offsets = _find_part_offsets(_get_timestamps(dataset)[rows], settings)
            return SplitRows(*np.split(rows, offsets))
        case BacktestSplit():
            timestamps = _get_timestamps(dataset)[rows]
            end_timestamp = find_end_time(timestamps)
            period = compute_test_period(settings, end_timestamp, fold)
            start, stop = np.searchsorted(timestamps.clip(max=end_timestamp), period, "right")
            return SplitRows(rows[:start], EMPTY_ROWS, rows[start:stop])
        case DateSplit():
            start = np.searchsorted(_get_timestamps(dataset)[rows], settings.at.timestamp())
            return SplitRows(rows[:start], EMPTY_ROWS, rows[start:])
        case KFoldSplit():
            return split_kfold(rows, settings.folds, seed, fold)
        case LeaveLastOutSplit():
            test_counts = np.ones(len(dataset.user_ids), np.int64)
            held_out_counts = 2 * test_counts if settings.cv else test_counts
            basket_times = dataset.timestamps if settings.ties == "basket" else None
            rows = dataset.sort_rows_by_time(rows)
            return _hold_out_last_baskets(dataset, rows, held_out_counts, test_counts, basket_times)
        case UserHoldoutSplit():
            users = split_randomly(find_users(dataset, rows), settings, seed)
            return hold_out_users(dataset, rows, users, settings.history, seed)
        case PredefinedSplit():
            assert dataset.predefined_offsets is not None
            parts = np.split(rows, dataset.predefined_offsets)
            return SplitRows(**dict(zip(PREDEFINED_PARTS, parts, strict=True)))


def compute_test_period(
    settings: BacktestSplit, end_timestamp: float, fold: int
) -> tuple[float, float]:
    """Return the test interval (start, end] of `fold`. The last fold ends at `end_timestamp`."""
    n_later_folds = settings.folds - 1 - fold
    start = end_timestamp - (n_later_folds + 1) * settings.period_seconds
    return start, end_timestamp - n_later_folds * settings.period_seconds


def _compute_held_out_counts(
    row_count: int, settings: RatioSplit | UserHoldoutSplit
) -> tuple[int, int]:
    """Return the number of rows in cv and test together, and the number in test.

    The ratios are exact, but the products are floating-point as in scikit-learn, for which 0.07 of
    100 rows is 8.
    """
    held_out_ratio = Fraction(settings.cv + settings.test)
    n_held_out = math.ceil(float(held_out_ratio) * row_count)
    return n_held_out, math.ceil(float(Fraction(settings.test) / held_out_ratio) * n_held_out)


def _find_part_offsets(sorted_times: FloatArray, settings: RatioSplit) -> list[int]:
    """Return the indices at which cv and test start in `sorted_times`.

    Each is the boundary between two timestamps that is nearest to its ratio, and leaves no part
    empty. With too few distinct timestamps, test is empty.
    """
    row_count = len(sorted_times)
    boundaries = np.flatnonzero(np.diff(sorted_times)) + 1
    if len(boundaries) < (2 if settings.cv else 1):
        return [row_count] * 2

    def find_nearest_boundary(candidates: IntArray, n_later_rows: int) -> int:
        return int(candidates[np.abs(candidates - (row_count - n_later_rows)).argmin()])

    n_held_out, n_test = _compute_held_out_counts(row_count, settings)
    if not settings.cv:
        return [find_nearest_boundary(boundaries, n_test)] * 2
    cv_start = find_nearest_boundary(boundaries[:-1], n_held_out)
    return [cv_start, find_nearest_boundary(boundaries[boundaries > cv_start], n_test)]


def split_randomly(rows: IntArray, settings: RatioSplit | UserHoldoutSplit, seed: int) -> SplitRows:
    """Split `rows` exactly as two calls of scikit-learn's `train_test_split` with `seed` do."""
    n_held_out, n_test = _compute_held_out_counts(len(rows), settings)
    held_out, train = np.split(np.random.RandomState(seed).permutation(rows), [n_held_out])
    if settings.cv:
        held_out = np.random.RandomState(seed).permutation(held_out)
    return SplitRows(train, held_out[n_test:], held_out[:n_test])


def split_kfold(rows: IntArray, n_folds: int, seed: int | None, fold: int) -> SplitRows:
    """Return one fold of scikit-learn's `KFold` over `rows`, shuffled unless `seed` is None."""
    order = np.arange(len(rows))
    if seed is not None:
        np.random.RandomState(seed).shuffle(order)
    is_test = np.zeros(len(rows), bool)
    is_test[np.array_split(order, n_folds)[fold]] = True
    return SplitRows(rows[~is_test], EMPTY_ROWS, rows[is_test])


def _split_per_user(dataset: Dataset, rows: IntArray, settings: RatioSplit, seed: int) -> SplitRows:
    """Split each user's rows at random by the ratios of `settings`, with counts rounded half up."""
    row_counts = np.bincount(dataset.user_indices[rows], minlength=len(dataset.user_ids))
    held_out_counts, test_counts = (
        (row_counts * float(ratio) + 0.5).astype(np.int64)
        for ratio in (settings.cv + settings.test, settings.test)
    )
    shuffled_rows = np.random.RandomState(seed).permutation(rows)
    return _hold_out_last_baskets(dataset, shuffled_rows, held_out_counts, test_counts)


def _hold_out_last_baskets(
    dataset: Dataset,
    rows: IntArray,
    held_out_counts: IntArray,
    test_counts: IntArray,
    timestamps: FloatArray | None = None,
) -> SplitRows:
    """Hold out user u's last `held_out_counts[u]` baskets. The last `test_counts[u]` are test.

    A basket is a user's consecutive `rows` with equal `timestamps`, or one row if `timestamps` is
    None. Each user's first basket stays in train.
    """
    starts, order = group_rows(dataset.user_indices[rows], len(dataset.user_ids))
    row_counts, rows = np.diff(starts), rows[order]
    n_later_baskets = count_later_baskets(starts, None if timestamps is None else timestamps[rows])
    is_first = n_later_baskets == n_later_baskets[np.repeat(starts[:-1], row_counts)]
    is_held_out = ~is_first & (n_later_baskets < np.repeat(held_out_counts, row_counts))
    is_test = is_held_out & (n_later_baskets < np.repeat(test_counts, row_counts))
    masks = (~is_held_out, is_held_out & ~is_test, is_test)
    return SplitRows(*(np.sort(rows[mask]) for mask in masks))


def find_users(dataset: Dataset, rows: Array) -> IntArray:
    """Return the distinct users of `rows`, in ascending order."""
    return np.flatnonzero(np.bincount(dataset.user_indices[rows]))


def hold_out_users(
    dataset: Dataset, rows: IntArray, users: SplitRows, history_ratio: Decimal, seed: int
) -> SplitRows:
    """Assign `rows` to the part that their user has in `users`, except for held-out histories.

    A held-out user's history is the fraction `history_ratio` of their rows, rounded half up: the
    earliest if `dataset` is ordered, and otherwise a random sample. A basket is never divided.
    Unless the ratio is 0, the first basket is always history, and otherwise the last one never is.
    """
    part_by_user = np.zeros(len(dataset.user_ids), np.int8)
    part_by_user[users.cv], part_by_user[users.test] = 1, 2
    parts = np.full(len(dataset), -1, np.int8)  # Each row's index in SplitRows.
    parts[rows] = part_by_user[dataset.user_indices[rows]]
    if history_ratio:
        held_out = np.flatnonzero(parts > 0)
        if dataset.is_ordered:
            held_out = dataset.sort_rows_by_time(held_out)
        else:
            held_out = np.random.RandomState(seed).permutation(held_out)
        starts, order = group_rows(dataset.user_indices[held_out], len(dataset.user_ids))
        held_out, row_counts = held_out[order], np.diff(starts)
        timestamps = None if dataset.timestamps is None else dataset.timestamps[held_out]
        # A row's basket starts after this many rows of its user.
        n_earlier_rows = find_basket_starts(starts, timestamps) - starts[:-1].repeat(row_counts)
        history_counts = (row_counts * float(history_ratio) + 0.5).astype(np.int64)
        is_history = n_earlier_rows < history_counts.repeat(row_counts)
        is_history &= count_later_baskets(starts, timestamps) > 0
        parts[held_out[is_history | (n_earlier_rows == 0)]] = 3
    return SplitRows(*(np.flatnonzero(parts == index) for index in range(len(SplitRows._fields))))


def merge_cv_into_train(
    dataset: Dataset, rows: SplitRows, settings: SplitSettings, seed: int
) -> SplitRows:
    """Return the split for `refit`, in which train also has the cv rows and their users' histories.

    A held-out user who is also in test stays out of train, and their cv rows join their history.
    """
    users = dataset.user_indices
    if isinstance(settings, UserHoldoutSplit):  # A cv user with one basket has only history rows.
        cv_users = split_randomly(find_users(dataset, np.arange(len(dataset))), settings, seed).cv
    else:
        cv_users = np.setdiff1d(users[rows.cv], users[rows.test])
    is_moved = np.isin(users, cv_users) | ~np.isin(users, users[rows.history])
    other_rows = np.concatenate([rows.history, rows.cv])
    train_rows = np.concatenate([rows.train, other_rows[is_moved[other_rows]]])
    return SplitRows(train_rows, EMPTY_ROWS, rows.test, other_rows[~is_moved[other_rows]])


def _apply_min_rating_counts(dataset: Dataset, rows: SplitRows) -> SplitRows:
    """Apply the k-core filter. It counts only `rows.train`, so later events cannot affect train."""
    if max(dataset.min_rating_counts) <= 1:
        return rows
    is_retained = compute_k_core_mask(dataset, rows.train, dataset.min_rating_counts)
    return SplitRows(*(part[is_retained[part]] for part in rows))


def _get_timestamps(dataset: Dataset) -> FloatArray:
    assert dataset.timestamps is not None
    return dataset.timestamps


def _validate_time_order(dataset: Dataset, settings: SplitSettings) -> None:
    """Raise InputError if `dataset` lacks the timestamps or the order that `settings` needs."""
    if settings.kind == "temporal" and dataset.has_sequence_layout:
        raise InputError(
            f"{dataset.name}: a temporal split needs timestamps, and `layout: sequences` has only "
            "an order within each user. Use `split: {kind: leave-last-out}`"
        )
    if settings.is_chronological and not dataset.is_ordered:
        raise InputError(
            f"{dataset.name}: a {settings.kind} split needs times, but "
            f"{dataset.missing_timestamp_reason}"
        )


def _explain_empty_parts(
    dataset: Dataset, settings: SplitSettings, fold: int, empty_parts: list[str]
) -> str:
    """Return an error message with the cause of `empty_parts` and the remedy."""
    if isinstance(settings, BacktestSplit | DateSplit):
        timestamps = _get_timestamps(dataset)
        first, last = timestamps.min(), timestamps.max()
        span = f"the data runs from {format_timestamp(first)} to {format_timestamp(last)}"
    if isinstance(settings, DateSplit) and not first < settings.at.timestamp() <= last:
        date = format_timestamp(settings.at.timestamp())
        return f"`at` is {date}, outside the data: {span}. Choose a date between those"
    if isinstance(settings, BacktestSplit):
        start, end = compute_test_period(settings, find_end_time(timestamps), fold)
        period = f"the period of fold {fold}, {format_timestamp(start)} to {format_timestamp(end)},"
        if start < first:
            return f"{period} has nothing before it to train on: {span}. Lower `folds` or `period`"
        if not ((start < timestamps) & (timestamps <= end)).any():
            return f"{period} has no test rows. Make `period` longer, or lower `folds`"
    cause, remedy = _explain_too_few_rows(dataset, settings, empty_parts[-1])
    part_names = " and ".join(empty_parts)
    return f"{part_names} would be empty in a {settings.kind} split: {cause}. {remedy}"


def _explain_too_few_rows(dataset: Dataset, settings: SplitSettings, part: str) -> tuple[str, str]:
    """Return why `part` is empty, and the remedy."""
    if max(dataset.min_rating_counts) > 1:
        limits = "min_user_ratings {} and min_item_ratings {}".format(*dataset.min_rating_counts)
        return f"with {limits}, counted in train, too few ratings are left", "Lower them"
    max_user_rows = int(np.bincount(dataset.user_indices).max())
    match settings:
        case RatioSplit(kind="per-user") if max_user_rows > 1:
            percentage = float(100 * getattr(settings, part))
            return (
                f"{percentage:g}% of each user's {max_user_rows:,} rows or fewer rounds to 0",
                f"Raise `{part}`, or use `split: {{kind: random}}`",
            )
        case RatioSplit(kind="temporal") if len(dataset) > 2:
            count = len(np.unique(_get_timestamps(dataset)))
            return (
                f"rows with the same timestamp stay in one part, and the data has {count} distinct "
                "timestamps",
                "Check the time column, or change `split`",
            )
        case UserHoldoutSplit() if part != "train" and len(dataset.user_ids) > 2:
            return (
                "a held-out user needs two rows, at different times if the data has times, and no "
                f"{part} user has them",
                "Set `min_user_ratings`, or `history: 0` for cold users",
            )
        case UserHoldoutSplit():
            return f"too few users ({len(dataset.user_ids):,})", "Lower `cv` and `test`"
        case PredefinedSplit():
            return "no row of its file is left", "Check `min_rating` and the other filters"
        case LeaveLastOutSplit(ties="basket") if max_user_rows > 1 + settings.cv:
            return (
                f"no user has rows at {2 + settings.cv} distinct timestamps",
                "To hold out single rows of a basket, set `ties: file-order`",
            )
    return f"too few ratings ({len(dataset):,})", "Use more data or change `split`"
