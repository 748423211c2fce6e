"""Helpers that the report tests share."""

from pathlib import Path

from cfbench.report.builder import build_report
from cfbench.report.discovery import discover_results
from cfbench.report.significance import ReportOptions

# Model labels with characters that HTML, Rich, LaTeX, Markdown or Matplotlib would interpret.
MARKUP_LABELS = [
    "<script>alert(1)</script>",
    "[red]",
    "a_b & 50%",
    "$x$",
    r"\input{x}|*y*",
    "_模型 --é",
]


def build_report_from(directory="results", *report_options):
    return build_report(discover_results([Path(directory)]), ReportOptions(*report_options))


def get_main_cells(report):
    """Return the main table's cells, keyed by (data set, column header, model)."""
    cells = {}
    for subtable in report.main_table.subtables:
        dataset_names = [
            name for name, column_count in subtable.column_groups for _ in range(column_count)
        ]
        for model_cell, *row in subtable.rows:
            for dataset_name, header, cell in zip(
                dataset_names, subtable.headers[1:], row, strict=True
            ):
                cells[dataset_name, header, model_cell.text] = cell
    return cells


def get_labels(report, axis):
    """Return the main table's labels on `axis`: 0 for data sets, 1 for metrics, 2 for models."""
    return list(dict.fromkeys(key[axis] for key in get_main_cells(report)))


def get_conclusions(report):
    return " ".join(row[1].text for row in report.console_tables[-1].rows)
