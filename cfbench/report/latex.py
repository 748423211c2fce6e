"""LaTeX formatting of tables, and of the files that a paper includes with \\input."""

import textwrap
from collections.abc import Sequence
from itertools import accumulate, pairwise

from cfbench._formatting.tables import Cell, Table
from cfbench._formatting.text import escape_latex
from cfbench.report.document import MainTable
from cfbench.version import __version__

# Widths in characters, above which text is wrapped.
_MAX_TEXT_WIDTH = 70  # A text column.
_MAX_LABEL_WIDTH = 26  # A row label or a column header.
_GROUP_HEADER_WIDTH_PER_COLUMN = 14
# The number of characters that fit in one column of a two-column page.
_PAGE_COLUMN_WIDTH = 48

# Typesets box 0, scaled down if it exceeds the page and the document loads graphicx.
_SCALE_TO_FIT = r"""\ifdefined\resizebox
\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi
\ifdim\dimexpr\ht0+\dp0\relax>0.8\textheight\sbox0{\resizebox*{!}{0.8\textheight}{\usebox0}}\fi
\fi
\usebox0"""


def format_tabular(table: Table, rows: Sequence[Sequence[Cell]] | None = None) -> str:
    """Format `table` as a booktabs tabular, with only `rows` if they are given."""
    column_types = ["r" if is_numeric else "l" for is_numeric in table.get_numeric_column_mask()]
    for column in range(1, len(column_types)):
        if column_types[column] == "l" and _get_column_width(table, column) > _MAX_TEXT_WIDTH:
            column_types[column] = "p{8cm}"
    body = list(map(_format_body_row, rows or table.rows))
    if table.footer_rows:
        body += [r"\midrule", *map(_format_body_row, table.footer_rows)]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{''.join(column_types)}}}",
            r"\toprule",
            *_format_group_headers(table),
            _format_row([_wrap_text(header, _MAX_LABEL_WIDTH, "r") for header in table.headers]),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def _get_column_width(table: Table, column: int) -> int:
    rows = [*table.rows, *table.footer_rows]
    return max(len(table.headers[column]), *(len(row[column].text) for row in rows))


def _format_body_row(row: Sequence[Cell]) -> str:
    label = _wrap_text(row[0].text, _MAX_LABEL_WIDTH, "l", "t")
    return _format_row([label, *map(_format_cell, row[1:])])


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_cell(cell: Cell) -> str:
    if cell.numeric_value is None:
        return escape_latex(cell.text)
    value, _, std = map(escape_latex, cell.text.replace("-", "−").partition(" ± "))
    text = rf"\textbf{{{value}}}" if cell.is_bold else value
    if std:
        text += rf"{{\tiny\,$\pm${std}}}"
    if cell.superscript:
        text += rf"\rlap{{\textsuperscript{{{escape_latex(cell.superscript)}}}}}"
    return text


def _wrap_text(text: str, width: int, alignment: str, baseline: str = "b") -> str:
    """Escape `text`, and wrap it in a nested tabular if it has more than `width` characters."""
    if len(text) <= width:
        return escape_latex(text)
    lines = r"\\".join(map(escape_latex, textwrap.wrap(text, width)))
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{alignment}@{{}}}}{lines}\end{{tabular}}"


def _format_group_headers(table: Table) -> list[str]:
    """Return the header row for `table.column_groups`, and a line with a rule under each group."""
    if not table.column_groups:
        return []
    headers = []
    for title, span in table.column_groups:
        text = _wrap_text(title, _GROUP_HEADER_WIDTH_PER_COLUMN * span, "c")
        headers.append(rf"\multicolumn{{{span}}}{{c}}{{{text}}}")
    bounds = accumulate((span for _, span in table.column_groups), initial=1)
    rules = [rf"\cmidrule(lr){{{start + 1}-{end}}}" for start, end in pairwise(bounds)]
    return [_format_row(["", *headers]), " ".join(rules)]


def format_scaled_tables(tables: Sequence[Table]) -> str:
    """Stack `tables` vertically in a box that is scaled down to fit the page."""
    tabulars = "\\\\\\noalign{\\medskip}\n".join(map(format_tabular, tables))
    return "\n".join(
        [
            r"\footnotesize\setlength{\tabcolsep}{5pt}",
            r"\sbox0{\begin{tabular}{@{}c@{}}",
            tabulars,
            r"\end{tabular}}",
            _SCALE_TO_FIT,
        ]
    )


def format_table_file(table: MainTable) -> str:
    """Return the content of table.tex."""
    return _format_float(table.subtables, table.caption, "tab:cfbench")


def format_datasets_file(table: Table) -> str:
    """Return the content of datasets.tex."""
    return _format_float([table], f"{table.title}. {table.note}", "tab:cfbench-datasets")


def _format_float(tables: Sequence[Table], caption_text: str, label: str) -> str:
    """Return a captioned float that spans both columns of a page unless `tables` are narrow."""
    width = max(
        sum(_get_column_width(subtable, column) + 2 for column in range(len(subtable.headers)))
        for subtable in tables
    )
    environment = "table" if width <= _PAGE_COLUMN_WIDTH else "table*"
    caption = rf"\caption{{{escape_latex(caption_text)}}}"
    body = [caption, rf"\label{{{label}}}", r"\medskip", format_scaled_tables(tables)]
    # LaTeX's default font encoding lacks straight double quotes and some accents.
    needs_t1 = any(not line.isascii() or r"\textquotedbl" in line for line in body)
    return "\n".join(
        [
            rf"% Made by cfbench {__version__}. It needs \usepackage{{booktabs,graphicx}}.",
            rf"\begin{{{environment}}}[tp]",
            r"\centering\fontencoding{T1}\selectfont" if needs_t1 else r"\centering",
            *body,
            rf"\end{{{environment}}}",
        ]
    )
