"""Writers for the run.json and the CSV files of a results directory."""

import csv
import json
import math
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cfbench._formatting.text import escape_formula
from cfbench.config.paths import relativize_paths
from cfbench.results.migrations import FORMAT_VERSION
from cfbench.results.reader import RECORD_FILE_NAME, compute_content_hash, compute_record_checksum
from cfbench.results.schema import ResultsRecord
from cfbench.version import __version__

_RECORDED_LIBRARIES = (
    "numpy",
    "scipy",
    "numba",
    "pyarrow",
    "sklearn",
    "surprise",
    "cornac",
    "torch",
    "tensorflow",
)


def build_provenance_fields(directory: Path) -> dict[str, Any]:
    """Return the `ResultsRecord` fields for the format, time, versions and output hashes.

    Call it after every CSV and Parquet file has been written to `directory`.
    """
    libraries = {n: str(m.__version__) for n in _RECORDED_LIBRARIES if (m := sys.modules.get(n))}
    # timings.csv gets no hash: a rerun replaces the files one by one, and only it differs.
    paths = {*directory.rglob("*.csv"), *directory.glob("*.parquet")} - {directory / "timings.csv"}
    return {
        "format_version": FORMAT_VERSION,
        "finished_at": datetime.now(UTC).isoformat(),
        "versions": {"cfbench": __version__, "python": platform.python_version(), **libraries},
        "output_hashes": {
            path.relative_to(directory).as_posix(): compute_content_hash(path)
            for path in sorted(paths)
        },
    }


def write_record(directory: Path, record: ResultsRecord) -> None:
    """Write `record` to run.json in `directory`, with relative paths and a checksum."""
    document = relativize_paths(_replace_nan(record.model_dump(exclude_unset=True)), directory)
    document["checksum"] = compute_record_checksum(document)
    text = json.dumps(document, indent=1, ensure_ascii=False) + "\n"
    (directory / RECORD_FILE_NAME).write_text(text, encoding="utf-8", errors="backslashreplace")


def _replace_nan(value: Any) -> Any:
    """Return a copy of nested mappings and sequences with None for each NaN."""
    if isinstance(value, Mapping):
        return {key: _replace_nan(element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nan(element) for element in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], escape_formulas: bool = True
) -> None:
    """Write a CSV file, with an empty cell for NaN.

    With `escape_formulas`, text in `rows` that a spreadsheet would run as a formula is escaped.
    """
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for row in _replace_nan(list(rows)):
            writer.writerow(
                [escape_formula(c) if escape_formulas and isinstance(c, str) else c for c in row]
            )
