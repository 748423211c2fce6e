"""Whole-column checks for tables whose rows are all valid, but that seem to be misinterpreted."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import FloatArray, IndexArray, IntArray, concatenate_arrays
from cfbench._io.arrow import to_mask
from cfbench.config.data import DataSettings
from cfbench.data.readers.adjacency_list import is_item_list
from cfbench.data.readers.column_mapping import IMPLICIT_FEEDBACK_HINT, LIST_LAYOUT_HINT
from cfbench.data.readers.optional_columns import has_within_group_variation
from cfbench.data.readers.records import Records
from cfbench.data.readers.table import SAMPLE_ROW_COUNT, format_quoted_list, format_yaml_values
from cfbench.data.readers.timestamps import PLAUSIBLE_TIMESTAMP_RANGE
from cfbench.errors import InputError

MIN_ROWS_FOR_PATTERN = 30  # In fewer rows, a pattern in a column's values may be chance.
# All nines, or the limit of an integer type. They apply with either sign.
_COMMON_SENTINELS = (*(10**n - 1 for n in range(1, 10)), 127, 128, 255, 32767, 32768, 65535)
_UNIX_TIME_RANGES = np.outer([1, 1000], PLAUSIBLE_TIMESTAMP_RANGE)  # Seconds and milliseconds.
_MIN_FORMAT_CONFLICTS = 3  # Fewer pairs such as 007 and 7 may be distinct ids.
# A column has placeholder ids only if it has many numeric ids and few others.
_MIN_NUMERIC_IDS = 10
_MAX_PLACEHOLDER_IDS = 3
_MIN_PLACEHOLDER_ROWS = 3


def detect_missing_value_sentinel(parts: Sequence[Records], settings: DataSettings) -> str | None:
    """Return a message if a rating in `parts` seems to mean "not rated", or else None.

    The check is skipped for implicit feedback, and if `settings.scale` is set.
    """
    values = concatenate_arrays([part.values for part in parts])
    if settings.scale or settings.feedback == "implicit" or len(values) < MIN_ROWS_FOR_PATTERN:
        return None
    levels, counts = np.unique(values, return_counts=True)
    for sentinel, reason in _iter_sentinel_candidates(levels, counts):
        part = next(part for part in parts if sentinel in part.values)
        user, item = part.get_id_pair(int((part.values == sentinel).argmax()))
        value_list = format_yaml_values([*settings.missing, sentinel])
        low, high = (f"{bound:.15g}" for bound in (levels[0], levels[-1]))
        return (
            f'{part.source_name}: the rating {sentinel:.15g} may be a sentinel for "not rated": '
            f"{reason}. It is in {counts[levels == sentinel][0]:,} of {len(values):,} rows, such "
            f"as user '{user}', item '{item}'. If it is a sentinel, set `missing: [{value_list}]` "
            f"(--missing {value_list.replace(', ', ',')}). If it is a rating, set "
            f"`scale: [{low}, {high}]` (--scale {low},{high})"
        )
    return None


def _iter_sentinel_candidates(levels: FloatArray, counts: IntArray) -> Iterator[tuple[float, str]]:
    """Yield each rating that looks like a sentinel, with the reason.

    Args:
        levels: The unique ratings, in ascending order. Two levels are binary data, with none.
        counts: The number of rows at each level.
    """
    if len(levels) < 3:
        return
    if _has_high_sentinel(levels, counts):
        yield levels[-1], "it is far above the rest"
    if _has_high_sentinel(-levels[::-1], counts[::-1]):
        yield levels[0], "it is far below the rest"
    lowest, second, highest = levels[0], levels[1], levels[-1]
    # A short scale such as -1, 0, 1, 2 crosses zero without a gap, and is valid.
    if lowest < 0 <= second and not lowest % 1 and highest > -lowest * (1 if second else 3):
        yield lowest, "it is the only negative value"
    if len(levels) > 3 and _is_zero_inflated(levels, counts):
        yield 0.0, "zeros are far more common than the ratings next to them"


def _has_high_sentinel(levels: FloatArray, counts: IntArray) -> bool:
    """Return whether the top one or two `levels` are far above the others.

    The highest must also be a common sentinel or frequent, which excludes an isolated outlier.
    """
    for top_count in range(1, min(3, len(levels) - 1)):
        top_levels, other_levels = levels[-top_count:], levels[:-top_count]
        gap = top_levels[0] - other_levels[-1]
        span = other_levels[-1] - other_levels[0]
        is_common = abs(levels[-1]) in _COMMON_SENTINELS and gap >= max(span, 4) and levels[-1] > 0
        is_frequent = counts[-1] >= max(3, counts.sum() / 100) and gap > max(3 * span, 10)
        if is_common or is_frequent:
            return True
    return False


def _is_zero_inflated(levels: FloatArray, counts: IntArray) -> bool:
    """Return whether the level 0 has far more rows than the `counts` of other levels suggest."""
    zero_count = counts[levels == 0].sum()
    total_count = counts.sum()
    if levels[0] < 0:  # Zero is then the neutral rating, and may be the most common.
        return bool(zero_count > max(total_count / 5, 5 * counts[levels != 0].max()))
    # The lowest fifth of the scale, or its lowest step if the steps are wider.
    max_low_rating = max(levels[-1] / 5, min(levels[1], levels[-1] / 3))
    low_count = counts[(levels > 0) & (levels <= max_low_rating)].sum()
    is_significant = zero_count - low_count > 3 * np.sqrt(zero_count + low_count)
    return bool(zero_count > max(total_count / 20, 1.5 * low_count) and is_significant)


def validate_rating_column(records: Records, settings: DataSettings) -> None:
    """Raise InputError if the ratings look like Unix times, or like per-item or per-user means."""
    values = records.values
    label = "weight" if settings.feedback == "implicit" else "rating"
    user, item = records.get_id_pair(0)
    first_row = f"The first row is user '{user}', item '{item}', {label} {values[0]:.15g}"
    # Testing the first value avoids a pass over the column for nearly every file.
    if not settings.scale and any(
        low < values[0] < high and low < values.min() < values.max() < high
        for low, high in _UNIX_TIME_RANGES
    ):
        hint = "For no weight, write null" if label == "weight" else IMPLICIT_FEEDBACK_HINT
        raise InputError(
            f"{records.source_name}: the {label}s look like Unix times. {first_row}. Check "
            f"`columns`, or if they are right, set `scale`. {hint}"
        )
    if label == "weight" or settings.columns.rating or not any(records.unused_columns):
        return
    for role, indices in (("item", records.item_indices), ("user", records.user_indices)):
        # The first rows are enough to clear nearly every file.
        if has_within_group_variation(indices[:1000], values[:1000]):
            continue
        if _is_group_attribute(indices, values):
            raise InputError(
                f"{records.source_name}: '{records.detected_schema['rating']}' is the same in all "
                f"the rows of each {role}, like an average, so another column could be the rating: "
                f"{format_quoted_list(records.unused_columns)}. {first_row}. Name the rating with "
                "`columns` (--columns USER,ITEM,RATING)"
            )


def _is_group_attribute(group_indices: IndexArray, values: FloatArray) -> bool:
    """Return whether `values` vary between groups but never within one, given enough repeats."""
    repeat_count = len(group_indices) - len(np.unique(group_indices))
    return (
        repeat_count >= MIN_ROWS_FOR_PATTERN
        and bool(np.ptp(values))
        and not has_within_group_variation(group_indices, values)
    )


def validate_scalar_item_ids(records: Records) -> None:
    """Raise InputError if each user has one row, and most item ids look like lists of ids."""
    if not 1 < len(records.user_ids) == len(records.values):
        return
    sample_ids = records.item_ids[:SAMPLE_ROW_COUNT].to_pylist()
    item_lists = list(filter(is_item_list, sample_ids))
    if len(item_lists) * 2 > len(sample_ids):
        raise InputError(
            f"{records.source_name}: each user has one row, and item ids such as "
            f"'{item_lists[0][:40]}' look like lists of items. {LIST_LAYOUT_HINT}"
        )


def validate_no_placeholder_ids(records: Records, settings: DataSettings) -> None:
    """Raise InputError for a frequent id without digits, such as "(not set)", among numeric ids.

    Frequent means more rows than 1% of the table, or than any numeric id.
    """
    id_columns = (
        ("user", records.user_ids, records.user_indices),
        ("item", records.item_ids, records.item_indices),
    )
    for role, ids, indices in id_columns:
        if pc.all(pc.ascii_is_decimal(ids)).as_py():  # Much faster than a regex.
            continue
        is_text = to_mask(pc.match_substring_regex(ids, r"^\D+$"))
        if not is_text.any():
            continue
        counts = np.bincount(indices, minlength=len(ids))
        is_text = is_text & (counts > 0)
        is_numeric = to_mask(pc.match_substring_regex(ids, r"^-?\d+(\.0+)?$"))
        if (
            is_text.sum() > _MAX_PLACEHOLDER_IDS
            or is_numeric.sum() < _MIN_NUMERIC_IDS
            or counts[~is_text & ~is_numeric].any()
        ):
            continue
        threshold = min(len(indices) / 100, int(counts[is_numeric].max()))
        is_placeholder = is_text & (counts > threshold) & (counts >= _MIN_PLACEHOLDER_ROWS)
        if placeholder_indices := np.flatnonzero(is_placeholder).tolist():
            placeholders = [str(ids[index]) for index in placeholder_indices]
            missing_ids = [*settings.missing_ids, *placeholders]
            first_index = placeholder_indices[0]
            location = records.locate_row(int((indices == first_index).argmax()))
            raise InputError(
                f"{location}: the {role} id '{placeholders[0]}' is in {counts[first_index]:,} of "
                f"{len(indices):,} rows, among numeric ids, so it seems to be a placeholder. To "
                f"drop those rows, set `missing_ids: [{format_yaml_values(missing_ids)}]` "
                f'(--missing-ids "{",".join(missing_ids)}"). If it is a real {role}, give it an '
                "id that contains a digit"
            )


def validate_id_formats(parts: Sequence[Records]) -> None:
    """Raise InputError if `parts` hold ids in two formats, which never match because ids are text.

    A conversion to floats turns 1 into 1.0, which is checked within and between parts. One to
    integers turns 007 into 7, which is checked only between parts.
    """
    for role in ("user", "item"):
        ids_by_part = [(part, part.user_ids if role == "user" else part.item_ids) for part in parts]
        for (part, ids), (other_part, other_ids) in product(ids_by_part, repeat=2):
            conflicts = _find_format_conflicts(ids, other_ids, r"^(-?\d+)\.0+$")
            is_inconsistent = len(conflicts) >= (_MIN_FORMAT_CONFLICTS if other_ids is ids else 1)
            if not is_inconsistent and other_ids is not ids:
                conflicts = _find_format_conflicts(ids, other_ids, r"^0+(\d+)$")
                is_inconsistent = len(conflicts) >= _MIN_FORMAT_CONFLICTS
            if is_inconsistent:
                long_id, short_id = conflicts[0]
                raise InputError(
                    f"{part.source_name} has the {role} '{long_id}', and {other_part.source_name} "
                    f"has '{short_id}'. Ids are text, so these would never match, and "
                    f"{len(conflicts):,} occur in both formats. Write all ids in one format"
                )


def _find_format_conflicts(
    ids: pa.StringArray, other_ids: pa.StringArray, pattern: str
) -> list[tuple[str, str]]:
    """Return each of `ids` that matches `pattern` with its group 1, if that is in `other_ids`.

    When two tables are compared, a pair that either table holds in both formats counts as two
    distinct ids, and is not returned.
    """
    long_ids = ids.filter(pc.match_substring_regex(ids, pattern))
    if not len(long_ids):
        return []
    short_ids = pc.replace_substring_regex(long_ids, pattern, r"\1")
    is_conflict = pc.is_in(short_ids, value_set=other_ids)
    if other_ids is not ids:
        has_both_formats = pc.or_(
            pc.is_in(short_ids, value_set=ids), pc.is_in(long_ids, value_set=other_ids)
        )
        is_conflict = pc.and_not(is_conflict, has_both_formats)
    long_ids, short_ids = long_ids.filter(is_conflict), short_ids.filter(is_conflict)
    return list(zip(long_ids.to_pylist(), short_ids.to_pylist(), strict=True))
