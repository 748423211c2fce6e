import copy
import html
import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cfbench
from cfbench.testing import make_example_ratings
from tests.support import ROOT

LABEL = "<script>$x_$</script>"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("notebook")
    config = {
        "data": {"path": directory / "ratings.csv", "name": "<b>&"},
        "models": [{"name": "baseline-als", "label": LABEL}, "mode"],
    }
    make_example_ratings().to_csv(config["data"]["path"], index=False)
    grid = {"bsl_options.reg_u": [1, 9], "bsl_options.reg_i": [2, 20]}
    return cfbench.run(config, out=directory), cfbench.tune(LABEL, config=config, grid=grid)


def test_results_display_as_escaped_tables(results, monkeypatch):
    monkeypatch.setattr("cfbench.report.render.render_plot", lambda *_: b"")
    run, tuning = results
    report = cfbench.write_report(run, reference=LABEL)
    run_score, tuned_score = run.leaderboard["test_rmse"][0], tuning.test_scores["tuned"]["rmse"]
    for result, score in [(run, run_score), (tuning, tuned_score), (report, run_score)]:
        fragment = result._repr_html_()
        assert html.escape(LABEL) in fragment
        assert not re.search("<script|<b>|<button", fragment)
        assert f">{score:.4f}<" in fragment
        assert f"{score:.4f}" in repr(result)
    assert re.search("<tfoot><tr><td>Improv.</td>", report._repr_html_())
    assert report == run.folders[0] / "report.html" == pickle.loads(pickle.dumps(report))
    assert str(copy.copy(report)) == str(run.folders[0] / "report.html")
    assert type(report.parent) is type(report.with_suffix(".md")) is type(Path())


def test_load_results_opens_every_format():
    for path in ROOT.glob("tests/fixtures/format-*/results/*"):
        result = cfbench.load_results(path)
        assert isinstance(result, cfbench.TuneResult) == path.name.startswith("tune-")
        assert "<table>" in result._repr_html_()
    with pytest.raises(cfbench.InputError, match="subdirectories: ratings-f8bd22f3f4, tune-"):
        cfbench.load_results(ROOT / "tests/fixtures/format-1/results")


def test_confusion_figure_has_the_counts_and_literal_labels(results):
    figure = results[0].plot_confusion(LABEL)
    counts = [int(text.get_text().split()[0].replace(",", "")) for text in figure.axes[1].texts]
    assert counts == results[0].confusion(LABEL).to_numpy().ravel().tolist()
    figure.savefig(buffer := io.StringIO(), format="svg")
    assert html.escape(LABEL) in buffer.getvalue()


def test_plot_methods_validate_the_parameter(results):
    tuning = results[1]
    assert tuning.plot_trials("bsl_options.reg_i").axes[-1].get_xlabel() == "bsl_options.reg_i"
    curve = tuning.plot_sensitivity("bsl_options.reg_u").axes[0].lines[0]
    assert list(curve.get_xdata()) == [1, 9]
    for parameter, expected in [(None, "parameter is required"), ("reg", "unknown parameter")]:
        with pytest.raises(cfbench.InputError, match=expected):
            tuning.plot_sensitivity(parameter)
    search = cfbench.tune("baseline-regression", data=make_example_ratings(), trials=2)
    with pytest.raises(cfbench.InputError, match="sensitivity=True"):
        search.plot_sensitivity()


def test_figure_displays_without_changing_global_matplotlib_state(results):
    program = (
        "import sys, cfbench, matplotlib\n"
        "matplotlib.rcParams['font.size'] = 17\n"
        "before = dict(dict.items(matplotlib.rcParams))\n"
        "figure = cfbench.load_results(sys.argv[1]).plot_sensitivity('bsl_options.reg_u')\n"
        "print(figure._repr_png_()[1:4], before == dict(dict.items(matplotlib.rcParams)))\n"
        "print('matplotlib.pyplot' in sys.modules)"
    )
    command = [sys.executable, "-c", program, results[1].tuning.path]
    assert subprocess.check_output(command, text=True).split() == ["b'PNG'", "True", "False"]
