"""Loading and plotting of a model's confusion matrices."""

import math
from functools import partial
from itertools import pairwise

from matplotlib.figure import Figure

from cfbench.report.document import ConfusionMatrices, Plot
from cfbench.report.model_result import ModelResult
from cfbench.report.plot_style import FOREGROUND_COLOUR, create_figure, wrap_label

CONFUSION_MATRIX_NOTE = (
    "Each cell has a count of ratings, summed over the splits, and under it the share of its row. "
    "Predictions are rounded to the nearest level."
)


def load_confusion_matrices(dataset_name: str, model_result: ModelResult) -> ConfusionMatrices:
    """Read a model's matrices for train and test, or for those of the two that it predicted."""
    run, label = model_result.run, model_result.label
    parts = [p for p in ("train", "test") if p in model_result.model_record.predicted_parts]
    return ConfusionMatrices(
        name=f"{dataset_name} confusion {model_result.display_name}",
        title=f"{model_result.marked_name} on {dataset_name}",
        levels=format_level_labels(run.record.data.levels),
        counts_by_part={part: run.read_confusion_matrix(label, part) for part in parts},
    )


def format_level_labels(levels: list[str]) -> list[str]:
    """Round the edges in bin labels ("1.04 to 1.43") to within a twentieth of the bin width.

    The labels of discrete levels are returned unchanged.
    """
    if " to " not in levels[0]:
        return levels
    edges = [float(levels[0].split(" to ")[0]), *(float(s.split(" to ")[1]) for s in levels)]
    if not (width := (edges[-1] - edges[0]) / len(levels)):
        return levels
    max_digits = max(0, math.ceil(1 - math.log10(width)))
    sufficient_digits = (
        n for n in range(max_digits) if all(abs(round(x, n) - x) <= width / 20 for x in edges)
    )
    digits = next(sufficient_digits, max_digits)
    return [f"{low:z.{digits}f} to {high:z.{digits}f}" for low, high in pairwise(edges)]


def build_confusion_plot(matrices: ConfusionMatrices) -> Plot:
    return Plot(matrices.name, matrices.title, partial(plot_confusion_matrices, matrices))


def plot_confusion_matrices(matrices: ConfusionMatrices) -> Figure:
    """Draw a heat map per part, with each cell's count and share of its row."""
    levels, part_count = matrices.levels, len(matrices.counts_by_part)
    max_label_length = max(map(len, levels))
    # An explicit layout, in inches, since matplotlib's layout engine would draw every cell twice.
    margin, matrix_size = 0.55 + 0.08 * max_label_length, 0.55 * len(levels)
    width, height = part_count * (margin + matrix_size) + 0.2, margin + matrix_size + 0.7
    figure, panels = create_figure(height, column_count=part_count, width=width)
    figure.set_layout_engine(None)
    figure.subplots_adjust(
        left=margin / width,
        bottom=margin / height,
        right=1 - 0.2 / width,
        top=1 - 0.7 / height,
        wspace=margin / matrix_size,
    )
    for axes, part in zip(panels, matrices.counts_by_part, strict=True):
        cells = matrices.build_cells(part)
        fractions = [[cell.row_fraction for cell in row] for row in cells]
        # A vmax above 1 uses only the lighter colours, so that dark text is legible on every cell.
        axes.pcolormesh(fractions, cmap="Blues", vmin=0, vmax=1.7)
        for y, row in enumerate(cells):
            for x, cell in enumerate(row):
                axes.text(
                    x + 0.5,
                    y + 0.5,
                    f"{cell.count_text}\n{cell.percent_text}".strip(),
                    color=FOREGROUND_COLOUR,
                    fontsize=8,
                    horizontalalignment="center",
                    verticalalignment="center",
                    in_layout=False,
                )
        ticks = [index + 0.5 for index in range(len(levels))]
        axes.set_xticks(ticks, levels, rotation=90 if max_label_length > 5 else 0)
        axes.set_yticks(ticks, levels)
        axes.set(title=part, xlabel="predicted", ylabel="actual", ylim=(len(levels), 0))
        axes.grid(False)
    figure.suptitle(wrap_label(matrices.title, 40))
    return figure
