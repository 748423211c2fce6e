"""The table of data set statistics: a row per data set, with its counts after filtering."""

import math
from collections.abc import Sequence

from cfbench._formatting.tables import Cell, Table, make_count_cell, make_number_cell
from cfbench._formatting.text import join_names
from cfbench.report.grouping import RunGroup
from cfbench.report.main_table import MISSING_CELL, join_names_by_key
from cfbench.results.reader import RunDirectory


def build_dataset_table(run_groups: Sequence[RunGroup]) -> Table:
    """Tabulate the size of each data set. A count that no run recorded is shown as missing."""
    runs = {group.dataset_name: group.runs for group in run_groups}
    # The latest format records the most counts.
    newest_runs = {n: max(runs[n], key=lambda run: run.record.format_version) for n in runs}
    is_explicit = all(not run.is_implicit for run in newest_runs.values())
    pair_noun = "ratings" if is_explicit else "interactions"
    has_repeats = any(
        run.record.data.event_count != run.record.data.pair_count for run in newest_runs.values()
    )
    headers = ["users", "items", *(["events"] if has_repeats else []), pair_noun]
    headers += ["density", "per user", "per item"]
    rows = []
    for name, run in newest_runs.items():
        cells = _build_cells(run, pair_noun)
        rows.append([Cell(name), *(cells.get(header, MISSING_CELL) for header in headers)])
    sentences = [
        f"Counts include the held-out rows. Density is {pair_noun} / (users × items). Per user and "
        f"per item are the mean numbers of {pair_noun}.",
        f"Events include the repeats of a user and item pair, and {pair_noun} count it once."
        if has_repeats
        else "",
        *_describe_filters(newest_runs),
        "A dash is a count that an earlier version of cfbench did not record."
        if any(cell is MISSING_CELL for row in rows for cell in row)
        else "",
    ]
    note = " ".join(filter(None, sentences))
    return Table("Statistics of the data sets", ["data set", *headers], rows, note)


def make_density_cell(pair_count: int, user_count: int, item_count: int) -> Cell:
    """Return the density as a percentage with three significant digits, and no exponent."""
    density = pair_count / user_count / item_count
    exponent = math.floor(math.log10(float(f"{100 * density:.3g}")))
    return make_number_cell(density, format_spec=f".{2 - exponent}%")


def _build_cells(run: RunDirectory, pair_noun: str) -> dict[str, Cell]:
    """Return the statistics that follow from the run's record, by column header."""
    data = run.record.data
    if None in data.dropped_counts.values():
        return {}  # Format 3 has only the counts before a temporal split's filter.
    counts = {"users": data.user_count, "items": data.item_count, "events": data.event_count}
    cells = {header: make_count_cell(count) for header, count in counts.items()}
    if data.pair_count is None:
        return cells
    return cells | {
        pair_noun: make_count_cell(data.pair_count),
        "density": make_density_cell(data.pair_count, data.user_count, data.item_count),
        "per user": make_number_cell(data.pair_count / data.user_count, format_spec=",.1f"),
        "per item": make_number_cell(data.pair_count / data.item_count, format_spec=",.1f"),
    }


def _describe_filters(runs: dict[str, RunDirectory]) -> list[str]:
    """Describe each distinct filter of `runs`, with the names of the data sets that use it."""
    names = join_names_by_key((_describe_filter(run), name) for name, run in runs.items())
    return [f"{names[text]}: after filtering to {text}." for text in names if text]


def _describe_filter(run: RunDirectory) -> str:
    """Describe `min_rating` and the minimum counts. Return "" if none can drop a row."""
    [settings], split_kind = run.experiment["data"], run.experiment["split"]["kind"]
    limits = [
        f"{min_count:,} per {entity}"
        for entity in ("user", "item")
        if (min_count := settings.get(f"min_{entity}_ratings", 1)) > 1
    ]
    rating_limits = [f"ratings from {settings['min_rating']:g}"] if "min_rating" in settings else []
    if not limits:
        return "".join(rating_limits)
    # Until format 2, a temporal split was made after filtering, as a random one is.
    is_per_fold = split_kind == "temporal" and run.splits[0].repeats_left_out is not None
    scope = " in train" if is_per_fold or split_kind == "predefined" else ""
    if is_per_fold and (len({s.fold for s in run.splits}) > 1 or "fold" in run.experiment["split"]):
        scope += ", where a row is dropped only if every fold that has it drops it"
    return ", and then ".join([*rating_limits, f"at least {join_names(limits)}{scope}"])
