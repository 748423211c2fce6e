"""Rendering of a report as HTML, Markdown or LaTeX, with its figures."""

import base64
import itertools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from cfbench._formatting.text import format_count
from cfbench._io.files import format_path, validate_output_path, write_atomically
from cfbench._runtime.progress import ProgressListener
from cfbench.errors import InputError, format_unknown_name
from cfbench.report import latex
from cfbench.report.builder import Report, build_report
from cfbench.report.checksum import has_valid_checksum, write_with_checksum
from cfbench.report.confusion import build_confusion_plot
from cfbench.report.discovery import discover_results
from cfbench.report.document import ConfusionMatrices, Plot
from cfbench.report.plot_style import render_plot
from cfbench.report.significance import ReportOptions
from cfbench.report.templating import create_environment
from cfbench.version import __version__

FIGURES_DIRECTORY_NAME = "report-figures"
# The file extensions of the report and of its figures, by output format.
_EXTENSIONS = {"html": ("html", "svg"), "md": ("md", "png"), "latex": ("tex", "pdf")}


def generate_report(
    directories: Sequence[Path],
    output_format: str,
    options: ReportOptions,
    force: bool,
    listener: ProgressListener,
) -> tuple[Path, Report]:
    """Write a report on every run and tuning below `directories`.

    Args:
        directories: One or more directories to search. The report is written to the first.
        output_format: "html", "md", or "latex", which also writes table.tex and datasets.tex.
        options: The metrics and the reference model.
        force: Whether to replace a file that is not an unedited report.
        listener: Receives messages on what was found, skipped and written.

    Returns:
        The report's path, and its content.
    """
    if output_format not in _EXTENSIONS:
        message = format_unknown_name("format", output_format, _EXTENSIONS)
        raise InputError(f"format (--format): {message}")
    discovered = discover_results(directories)
    run_count = sum(len(run_group.runs) for run_group in discovered.run_groups)
    listener.log_message(
        f"Found in {', '.join(map(format_path, directories))}: "
        f"{format_count(run_count, 'run')}, {format_count(len(discovered.tunings), 'tuning')}"
    )
    for reason in discovered.skip_reasons:
        listener.log_message(f"Left out: {reason}")
    extension, image_format = _EXTENSIONS[output_format]
    output_directory = directories[0]
    report_path = output_directory / f"report.{extension}"
    validate_output_path(report_path, is_replaceable=has_valid_checksum, force=force)
    report = build_report(discovered, options)
    table_files = _format_table_files(report) if output_format == "latex" else {}
    for name in table_files:
        validate_output_path(
            output_directory / name, is_replaceable=has_valid_checksum, force=force
        )
    used_stems: set[str] = set()

    def render_image(block: Plot | ConfusionMatrices) -> str:
        """Draw `block`. Return a data URL for HTML, and otherwise its file's relative path."""
        if isinstance(block, ConfusionMatrices):
            block = build_confusion_plot(block)
        content = render_plot(block, image_format)
        if output_format == "html":
            return f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"
        stem = _reserve_file_stem(block.name, used_stems)
        relative_path = f"{FIGURES_DIRECTORY_NAME}/{stem}.{image_format}"
        with write_atomically(output_directory / relative_path) as temporary_path:
            temporary_path.write_bytes(content)
        return relative_path

    template = create_environment(output_format).get_template(f"report.{extension}.j2")
    text = template.render(chapters=report.chapters, render_image=render_image, version=__version__)
    write_with_checksum(report_path, text)
    for name, content in table_files.items():
        write_with_checksum(output_directory / name, content)
        listener.log_message(f"Wrote {format_path(output_directory / name)}, to \\input in a paper")
    return report_path, report


def _format_table_files(report: Report) -> dict[str, str]:
    """Return the LaTeX source of each table that a paper can include, by file name."""
    files = {"table.tex": latex.format_table_file(report.main_table)} if report.main_table else {}
    if report.dataset_table:
        files["datasets.tex"] = latex.format_datasets_file(report.dataset_table)
    return files


def _reserve_file_stem(name: str, used_stems: set[str]) -> str:
    """Return a slug of `name` that is not in `used_stems`, and add it to them.

    It is valid in LaTeX, in a URL and on any file system.
    """
    slug = "-".join(re.findall("[a-z0-9]+", unicodedata.normalize("NFKD", name).lower()))[:150]
    candidates = (f"{slug}-{n}" if n > 1 else slug for n in itertools.count(1))
    stem = next(candidate for candidate in candidates if candidate not in used_stems)
    used_stems.add(stem)
    return stem
