"""Options that several commands share: `--param`, output paths and suggested command lines."""

from pathlib import Path

import pytest

import cfbench
from cfbench.cli.options import format_command_line

FIT_COMMAND = ("fit", "--data", "ratings.csv", "-o", "model")


def test_fit_parses_and_validates_param_options(cli, ratings):
    cli(*FIT_COMMAND, "knn-baseline", "--param", "k=010", "--param", "sim_options.user_based=false")
    params = cfbench.load("model").spec.params
    assert (params["k"], params["sim_options"]["user_based"]) == (10, False)
    assert (
        "Members: mode, normal"
        in cli(*FIT_COMMAND, "ensemble-ridge", "--param", "members=[mode, normal]").err
    )
    assert "Did you mean 'reg'" in cli.run_refused(
        *FIT_COMMAND, "baseline-regression", "--param", "rge=1"
    )
    assert "NAME=VALUE" in cli.run_refused(*FIT_COMMAND, "mode", "--param", "k")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
@pytest.mark.parametrize(
    "command",
    [
        ("recommend", "model"),
        ("predict", "model", "ratings.csv"),
        ("fit", "mode", "--data", "ratings.csv"),
    ],
)
def test_overwriting_another_type_of_file_requires_force(cli, ratings, command, suffix):
    cli(*FIT_COMMAND, "mode")
    output_path = Path(f"existing.{suffix}")
    (ratings.to_parquet if suffix == "parquet" else ratings.to_csv)(output_path, index=False)
    original_bytes = output_path.read_bytes()
    assert "--force" in cli.run_refused(*command, "-o", output_path)
    with pytest.raises(cfbench.InputError, match="would be lost"):
        cfbench.load("model").save(output_path)
    assert output_path.read_bytes() == original_bytes
    cli(*command, "-o", output_path, "--force")
    cli(*command, "-o", output_path)


def test_suggested_command_is_quoted_for_cmd_on_windows(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert format_command_line("run", r"my files\e.yaml") == r'cfbench run "my files\e.yaml"'


def test_fit_param_value_may_end_in_a_comma(cli, ratings):
    class Separator(cfbench.Parameters):
        separator: str = ""

    class WithSeparator(cfbench.Model):
        Params = Separator

        def fit(self, ratings):
            pass

        def predict(self, pairs):
            return 3 + pairs.items / 100

    cfbench.register("mine", WithSeparator)
    fit = ["fit", "--data", "ratings.csv", "-o", "model"]
    message = cli.run_refused(*fit, "svd-sgd", "--param", "n_factors=5,")
    assert "n_factors: Input should be a valid integer" in message
    cli(*fit, "mine", "--param", "separator=a,")
    assert cfbench.load("model").spec.params == {"separator": "a,"}
    tune = ["tune", "svd-sgd", "--data", "ratings.csv", "--param", "n_factors=5,"]
    assert "remove the extra comma" in cli.run_refused(*tune)


@pytest.mark.parametrize("part_path", ["parts/part-1.csv", "parts/day=1/part-1.csv"])
def test_file_in_an_input_directory_is_not_overwritten(cli, ratings, part_path):
    Path(part_path).parent.mkdir(parents=True)
    ratings.to_csv(part_path, index=False)
    original_bytes = Path(part_path).read_bytes()
    assert "also an input" in cli.run_refused(
        "fit", "mode", "--data", "parts", "-o", part_path, "--force"
    )
    assert Path(part_path).read_bytes() == original_bytes
