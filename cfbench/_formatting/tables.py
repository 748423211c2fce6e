"""A table type that is independent of the output format, and number formatting for its cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from cfbench._formatting.text import escape_markdown


class Cell(NamedTuple):
    """A table cell.

    Attributes:
        text: The unescaped content.
        numeric_value: The sort key. A column with any numeric value is right-aligned.
        is_highlighted: Whether to highlight the cell's row, in formats that support it.
        is_bold: Whether to set `text` in bold.
        superscript: Marks that follow `text`, raised in formats that support it.
    """

    text: str
    numeric_value: float | None = None
    is_highlighted: bool = False
    is_bold: bool = False
    superscript: str = ""


@dataclass(frozen=True)
class Table:
    """Rows of cells, with a title above them and a note below."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    # Headings that span the columns after the first, as (title, column count).
    column_groups: Sequence[tuple[str, int]] = ()
    # Summary rows, which stay below `rows` when those are sorted.
    footer_rows: Sequence[Sequence[Cell]] = ()

    def __bool__(self) -> bool:
        """Return whether the table has rows. Every output format omits an empty table."""
        return bool(self.rows)

    def get_numeric_column_mask(self) -> list[bool]:
        """Return, for each column, whether any of its cells has a `numeric_value`."""
        columns = range(len(self.headers))
        return [any(row[i].numeric_value is not None for row in self.rows) for i in columns]

    def to_markdown(self) -> str:
        """Render the table as Markdown, with each group's title as a prefix of its headers."""
        prefixes = [f"{title}: " for title, span in self.column_groups for _ in range(span)]
        headers = [
            escape_markdown(prefix + header)
            for prefix, header in zip_longest(["", *prefixes], self.headers, fillvalue="")
        ]
        numeric_mask = self.get_numeric_column_mask()
        separators = ["---:" if is_numeric else "---" for is_numeric in numeric_mask]
        cell_rows = [*self.rows, *self.footer_rows]
        rows = [headers, separators, *(map(_format_markdown_cell, row) for row in cell_rows)]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        heading = self.title and f"**{escape_markdown(self.title)}**"
        return "\n\n".join(filter(None, [heading, body, escape_markdown(self.note)])) + "\n"


def _format_markdown_cell(cell: Cell) -> str:
    text = escape_markdown(cell.text)
    return (f"**{text}**" if cell.is_bold else text) + (cell.superscript and f" {cell.superscript}")


def make_number_cell(value: float, std: float = math.nan, format_spec: str = ".4f") -> Cell:
    """Return a cell that shows `value` ± `std`. A NaN `std` is omitted; a NaN `value` is blank."""
    if math.isnan(value):
        return Cell("", value)
    suffix = "" if math.isnan(std) else f" ± {std:{format_spec}}"
    return Cell(f"{value:{format_spec}}{suffix}", value)


def make_count_cell(value: int) -> Cell:
    """Return a cell that shows `value` with thousands separators."""
    return Cell(f"{value:,}", value)


def format_config_value(value: object) -> str:
    """Format a parameter's `value` as it is written in an experiment file."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else "null" if value is None else str(value)
