"""Converting the Yelp data set to a ratings file, optionally filtered by business."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cfbench._io.arrow import from_strings
from cfbench._io.files import validate_output_path
from cfbench._runtime.progress import EtaEstimator, ProgressListener
from cfbench.data.readers.byte_source import ByteSource
from cfbench.data.readers.column_mapping import ColumnSpec, normalize_name
from cfbench.data.readers.format_detection import open_table_source
from cfbench.data.readers.table import Batch
from cfbench.data.writers import make_header_matcher, write_tables
from cfbench.datasets.yelp_archive import YelpFiles
from cfbench.errors import InputError

# The normalised header names that are accepted for each column.
_COLUMN_ALIASES = {
    "user_id": ["userid"],
    "business_id": ["businessid"],
    "stars": ["stars"],
    "date": ["date"],
    "city": ["city"],
    "state": ["state"],
    "categories": ["categories"],
    "is_open": ["isopen", "open"],
}
_REVIEW_COLUMNS = ("user_id", "business_id", "date", "stars")
_OUTPUT_HEADER = "user_id,business_id,stars,date"
_ABBREVIATIONS = {"saint": "st", "mount": "mt", "fort": "ft"}
_TRUE_LITERALS = ("1", "1.0", "true")


@dataclass(frozen=True)
class BusinessFilter:
    """The conditions that a business must all meet. Case and extra whitespace are ignored."""

    cities: Sequence[str] = ()
    state: str | None = None
    category: str | None = None
    open_only: bool = False

    def get_required_columns(self) -> list[str]:
        """Return the columns of the business file that the active conditions read."""
        conditions = {
            "city": self.cities,
            "state": self.state,
            "categories": self.category,
            "is_open": self.open_only,
        }
        return [name for name, value in conditions.items() if value]


class ImportSummary(NamedTuple):
    """The counts of an import. `n_businesses` is None if no filter was applied."""

    n_imported_reviews: int
    n_total_reviews: int
    n_businesses: int | None


def import_yelp(
    paths: Sequence[Path],
    output_path: Path,
    business_filter: BusinessFilter,
    force: bool,
    listener: ProgressListener,
) -> ImportSummary:
    """Stream the reviews of the businesses that match `business_filter` to a ratings file.

    Args:
        paths: One archive, one directory, or the review and business files.
        output_path: The file to write, with the columns user_id, business_id, stars and date.
        business_filter: The businesses to retain. If it is empty, the business file is not read.
        force: Whether to overwrite `output_path` even if it is not the output of an import.
        listener: Receives progress and messages.
    """
    files = YelpFiles(paths)
    review_source = files.get_source("review")
    validate_output_path(
        output_path,
        *files.list_input_paths(),
        is_replaceable=make_header_matcher(_OUTPUT_HEADER),
        force=force,
    )
    business_ids = None
    if business_filter.get_required_columns():
        business_ids = _find_business_ids(files.get_source("business"), business_filter, listener)
    n_read = n_imported = 0
    eta_estimator = EtaEstimator()

    def iter_matching_reviews() -> Iterator[pa.Table]:
        nonlocal n_read, n_imported
        for batch in _iter_batches(review_source, _REVIEW_COLUMNS):
            table = _decode_reviews(review_source.name, batch).select(_OUTPUT_HEADER.split(","))
            n_read += len(table)
            if business_ids is not None:
                table = table.filter(pc.is_in(table["business_id"], value_set=business_ids))
            n_imported += len(table)
            eta_estimator.update_progress(files.get_read_fraction())
            yield table
        if not n_imported:
            raise InputError(
                f"{review_source.name}: none of its {n_read:,} reviews matches the filters"
            )

    with listener.track_task("Reading reviews", eta_estimator.get_status):
        write_tables(iter_matching_reviews(), output_path)
    return ImportSummary(n_imported, n_read, None if business_ids is None else len(business_ids))


def _iter_batches(source: ByteSource, columns: Sequence[str]) -> Iterator[Batch]:
    """Yield batches of the named `columns`. Raise InputError at the first malformed row."""
    spec = ColumnSpec(columns, default_names={name: _COLUMN_ALIASES[name] for name in columns})
    table = open_table_source(source, spec)
    positions = spec.resolve_columns(table.name, table.header, table.column_count)
    for batch in table.iter_batches([positions[name] for name in columns]):
        for line, cause in batch.malformed_rows:
            raise InputError(f"{table.name}, line {line}: {cause}. Is the download complete?")
        yield batch


def _decode_reviews(source_name: str, batch: Batch) -> pa.Table:
    """Convert a batch of `_REVIEW_COLUMNS` to a table of trimmed strings."""
    try:
        columns = [pc.utf8_trim_whitespace(column.cast(pa.string())) for column in batch.columns]
    except pa.ArrowInvalid:
        raise InputError(
            f"{source_name}: an id is not UTF-8 text; save the file as UTF-8"
        ) from None
    columns[-1] = pc.replace_substring_regex(columns[-1], r"[.,]0+$", "")  # 5.0 stars becomes 5.
    return pa.Table.from_arrays(columns, _REVIEW_COLUMNS)


def _find_business_ids(
    source: ByteSource, business_filter: BusinessFilter, listener: ProgressListener
) -> pa.Array:
    """Return the ids of the businesses that match, and log excluded cities with similar names.

    Raises:
        InputError: If the state, one of the cities or the whole filter matches no business.
    """
    columns = [*business_filter.get_required_columns(), "business_id"]
    cities = {_normalize_text(city) for city in business_filter.cities}
    state, category = _normalize_text(business_filter.state or ""), business_filter.category
    # For error messages. Each counts the businesses that met the preceding conditions.
    state_counts, city_counts, category_counts = Counter[str](), Counter[str](), Counter[str]()
    ids = []
    for batch in _iter_batches(source, columns):
        for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            row = {
                name: (value or b"").decode(errors="replace")
                for name, value in zip(columns, values, strict=True)
            }
            state_counts[row.get("state", "").strip()] += 1
            if state and _normalize_text(row["state"]) != state:
                continue
            city_counts[" ".join(row.get("city", "").split())] += 1
            if cities and _normalize_text(row["city"]) not in cities:
                continue
            categories = _parse_categories(row.get("categories", ""))
            category_counts.update(categories)
            if category and not _has_category(categories, category):
                continue
            if not business_filter.open_only or _normalize_text(row["is_open"]) in _TRUE_LITERALS:
                ids.append(row["business_id"].strip())

    if state and state not in map(_normalize_text, state_counts):
        raise _make_no_match_error(source, "state", business_filter.state, state_counts)
    for city in business_filter.cities:
        if _normalize_text(city) not in map(_normalize_text, city_counts):
            raise _make_no_match_error(source, "city", city, city_counts)
    if not ids:
        value = category or "(open businesses)"
        raise _make_no_match_error(source, "category", value, category_counts)
    if similar_counts := _find_similar_names(cities, city_counts):
        listener.log_message(
            "Excluded cities with similar names (add them with --city): "
            f"{_format_counts(similar_counts)}"
        )
    return from_strings(ids)


def _normalize_text(text: str) -> str:
    """Case-fold `text` and collapse its whitespace."""
    return " ".join(text.casefold().split())


def _parse_categories(text: str) -> list[str]:
    """Split a JSON list, a Python list in a CSV cell, or text with commas or semicolons."""
    parts = (re.sub(r"^\[?u?['\"]|['\"]\]?$", "", part.strip()) for part in re.split("[,;]", text))
    return [part for part in parts if part]


def _has_category(categories: list[str], category: str) -> bool:
    """Return whether the comma-separated parts of `category` are consecutive in `categories`.

    Some category names contain commas, such as "Books, Mags, Music & Video".
    """
    substring = _normalize_text(f",{','.join(_parse_categories(category))},")
    return substring in _normalize_text(f",{','.join(categories)},")


def _find_similar_names(normalized_names: set[str], counts: Counter[str]) -> Counter[str]:
    """Return the entries of `counts` that resemble, but do not equal, one of `normalized_names`."""

    def make_key(name: str) -> str:
        return "".join(_ABBREVIATIONS.get(word, word) for word in map(normalize_name, name.split()))

    keys = list(map(make_key, normalized_names))
    similar_counts = {
        name: count
        for name, count in counts.items()
        if _normalize_text(name) not in normalized_names
        and difflib.get_close_matches(make_key(name), keys, n=1, cutoff=0.85)
    }
    return Counter(similar_counts)


def _format_counts(counts: Counter[str]) -> str:
    """Format the 15 most common names, each with its count."""
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(15) if name)


def _make_no_match_error(
    source: ByteSource, field_name: str, value: str | None, counts: Counter[str]
) -> InputError:
    """Return the error for a filter `value` with no match, with suggestions from `counts`."""
    similar_counts = _find_similar_names({_normalize_text(value or "")}, counts)
    return InputError(
        f"{source.name}: no business matches the {field_name} '{value}'. "
        + (f"Similar names: {_format_counts(similar_counts)}. " if similar_counts else "")
        + f"Most common, by number of businesses: {_format_counts(counts)}"
    )
