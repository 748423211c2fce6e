import numpy as np

from cfbench.report.confusion import format_level_labels
from cfbench.report.document import ConfusionCell, ConfusionMatrices


def test_cell_counts_percentages_and_level_labels_are_abbreviated():
    [row] = ConfusionMatrices("", "", [], {"test": np.array([[9, 0, 4000]])}).build_cells("test")
    assert [(cell.count_text, cell.percent_text) for cell in row] == [
        ("9", "<1%"),
        ("0", ""),
        ("4,000", ">99%"),
    ]
    counts = [999, 1049, 9960, 123_456, 999_999]
    assert [ConfusionCell(count, 1).compact_count_text for count in counts] == [
        "999",
        "1k",
        "10k",
        "120k",
        "1M",
    ]
    assert format_level_labels(["-9.95 to -7.955", "-7.955 to -5.96"]) == ["-10 to -8", "-8 to -6"]
    assert format_level_labels(["1.00013 to 1.40009"]) == ["1.0 to 1.4"]
