import re

from tests.report.helpers import build_report_from, get_conclusions, get_main_cells


def test_conclusion_names_the_ties_marked_in_the_main_table(cli, ratings):
    copies = [f"{{name: baseline-regression, label: copy-{index}}}" for index in range(6)]
    cli.run(f"models: [{', '.join(copies)}, mode, svd-als1, ensemble-ridge, ensemble-weighted]")
    report = build_report_from()
    cells = {
        model.removesuffix(" ‡"): cell for (_, _, model), cell in get_main_cells(report).items()
    }
    best_model, tied_names = re.search(
        r"Ratings: (\S+) .* tied with (.*?)[;.]", get_conclusions(report)
    ).groups()
    marked_models = {model for model, cell in cells.items() if cell.superscript}
    assert set(re.split(", | and ", tied_names)) == marked_models
    assert len(marked_models) > 5
    assert cells[best_model].is_bold
    assert not any(cell.is_bold for model, cell in cells.items() if "ensemble" in model)
    assert f"≈ Tied with {best_model}, the best single model" in report.main_table.legend[1]


def test_conclusion_notes_a_best_predictor_that_ranks_below_popular(two_dataset_run):
    conclusions = get_conclusions(build_report_from(two_dataset_run[0]))
    assert len(re.findall(r"The best predictor, \S+ ranks worse than popular", conclusions)) == 2
