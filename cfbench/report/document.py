"""A report's document tree, independent of the output format.

The templates select each block's rendering by its class name, and read its attributes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from cfbench._arrays import IntArray
from cfbench._formatting.tables import Table
from cfbench._formatting.text import escape_markdown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn when it is rendered. Its file name is derived from `name`."""

    name: str
    caption: str
    draw_figure: Callable[[], Figure]


class ConfusionCell(NamedTuple):
    """A count in a confusion matrix, and its fraction of the row's total."""

    rating_count: int
    row_fraction: float

    @property
    def count_text(self) -> str:
        return f"{self.rating_count:,}"

    @property
    def compact_count_text(self) -> str:
        """The count in at most four characters, such as "1.2k", for a narrow screen."""
        if self.rating_count < 1000:
            return str(self.rating_count)
        rounded = float(f"{self.rating_count:.2g}")
        return f"{rounded / 1e3:g}k" if rounded < 1e6 else f"{rounded / 1e6:g}M"

    @property
    def percent_text(self) -> str:
        """`row_fraction` as a percentage that is never rounded to 0% or 100%. Empty for 0."""
        if 0 < self.row_fraction < 0.01 or 0.99 < self.row_fraction < 1:
            return "<1%" if self.row_fraction < 0.01 else ">99%"
        return f"{self.row_fraction:.0%}" if self.row_fraction else ""


@dataclass(frozen=True, eq=False)
class ConfusionMatrices:
    """One model's confusion matrix for each part. Its file name is derived from `name`."""

    name: str
    title: str
    levels: list[str]
    counts_by_part: dict[str, IntArray]

    def build_cells(self, part: str) -> list[list[ConfusionCell]]:
        rows = self.counts_by_part[part].tolist()
        return [[ConfusionCell(n, n / max(sum(row), 1)) for n in row] for row in rows]


@dataclass(frozen=True)
class MainTable:
    """The summary of all models on all data sets.

    Attributes:
        subtables: Its columns in groups that fit the width of a page, to be stacked vertically.
        legend: The sentences that explain its bold type and marks.
        setup_description: The splits, ranking protocols and tuning behind its scores.
    """

    subtables: Sequence[Table]
    legend: Sequence[str]
    setup_description: str

    @property
    def caption(self) -> str:
        return " ".join([self.setup_description, *self.legend])

    def to_markdown(self) -> str:
        """Render the subtables, the legend as a list, and `setup_description` as a caption."""
        legend = "".join(f"- {escape_markdown(line)}\n" for line in self.legend)
        caption = f"Table: {escape_markdown(self.setup_description)}\n"
        return "\n".join([*(table.to_markdown() for table in self.subtables), legend, caption])


@dataclass(frozen=True)
class Conclusion:
    dataset_name: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class CodeBlock:
    text: str


@dataclass(frozen=True)
class CollapsibleBlock:
    """Blocks that HTML shows only after a click on `summary`. Other formats always show them."""

    summary: str
    blocks: Sequence[Block]


Block = (
    Table
    | MainTable
    | Plot
    | ConfusionMatrices
    | Conclusion
    | Paragraph
    | CodeBlock
    | CollapsibleBlock
)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Chapter:
    title: str
    subtitle: str
    sections: Sequence[Section]
