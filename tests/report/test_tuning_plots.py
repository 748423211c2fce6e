import numpy as np
import pytest

import cfbench
from cfbench.report.tuning_plots import build_tuning_plots


def test_tuning_plot_draws_every_series_and_marks_the_refinement_round(ratings):
    grid = {"bsl_options.n_epochs": list(range(1, 13))}
    result = cfbench.tune("baseline-als", lambda_grid=True, grid=grid, folds=2, data=ratings)
    figure = build_tuning_plots(result.tuning)["bsl_options.reg_u"].draw_figure()
    assert len(figure.axes[0].containers) == 12
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend[-2:] == [
        "2 more, which score worse",
        "round 2: finer values of bsl_options.reg_u\nand bsl_options.reg_i",
    ]
    [refinement_markers] = [line for line in figure.axes[0].lines if line.get_marker() == "D"]
    assert len(refinement_markers.get_xdata()) == 9  # Eight finer values, and the untuned one.


@pytest.mark.parametrize("epoch_counts", [[1, 2, 3], [1, 5, 20], [3]])
def test_integer_parameter_has_integer_ticks(ratings, epoch_counts):
    result = cfbench.tune("svd-als1", grid={"n_epochs": epoch_counts}, folds=2, data=ratings)
    figure = build_tuning_plots(result.tuning)["n_epochs"].draw_figure()
    ticks = np.concatenate([axes.get_xticks() for axes in figure.axes])
    assert ticks.tolist() == ticks.round().tolist()
