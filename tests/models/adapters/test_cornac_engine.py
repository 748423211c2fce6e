"""Cornac's models in whole commands: names, parameters, searches, refusals and repeatability."""

import importlib.metadata
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import cfbench
from cfbench.errors import InputError
from cfbench.models import registry
from tests.needs_cornac import needs_cornac, needs_torch
from tests.support import build_model, get_only_directory, read_deterministic_files

PLUGIN_SOURCE = """
import numpy as np
from cornac.models import EASE, Recommender

import cfbench


class Noisy(Recommender):
    gives_ratings = True
    search_space = {"spread": cfbench.Range(0.1, 1.0)}

    def __init__(self, spread=1):
        super().__init__("noisy")
        self.spread = spread

    def fit(self, train_set, val_set=None):
        super().fit(train_set, val_set)
        print("fitting")
        self.scores = self.global_mean + self.spread * np.random.rand(self.num_items)

    def score(self, user_idx, item_idx=None):
        return self.scores if item_idx is None else self.scores[item_idx]


class CustomEase(EASE):
    def score(self, user_idx, item_idx=None):
        return super().score(user_idx, item_idx) * user_idx
"""


def read_record(output_directory="results"):
    return json.loads((get_only_directory(output_directory) / "run.json").read_text())


def run_refused(cli, model):
    Path("e.yaml").write_text(f"data: ratings.csv\nmodels: [{model}]")
    return " ".join(cli.run_refused("run", "e.yaml").split())


def test_missing_cornac_is_refused_with_the_install_command(cli, ratings, monkeypatch):
    monkeypatch.setitem(sys.modules, "cornac", None)
    monkeypatch.delitem(sys.modules, "cornac.models", raising=False)
    assert "`pip install cornac`" in run_refused(cli, '"cornac:EASE"')


@needs_cornac
@pytest.mark.parametrize(
    ("name", "library"), [("VAECF", "torch"), ("WMF", "tensorflow"), ("NeuMF", "tensorflow")]
)
def test_missing_library_is_refused_with_the_install_command(
    cli, ratings, monkeypatch, name, library
):
    monkeypatch.setitem(sys.modules, library, None)
    assert f"`pip install {library}`" in run_refused(cli, f'"cornac:{name}"')


@needs_cornac
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ease", "", "Did you mean 'EASE'?"),
        ("VBPR", "", "cannot run VBPR: it needs item images"),
        ("SBPR", "", "needs a graph"),
        ("TIGER", "", "needs item embeddings"),
        ("FaissANN", "", "is a nearest-neighbour index"),
        ("UPCF", "", "crashes the process"),
        ("FM", "", "crashes the process"),
        ("Recommender", "", "must define score"),
        ("EASE", "params: {lambd: 1}", "Did you mean 'lamb'?"),
        ("EASE", "params: {lamb: high}", "lamb: expected a number, got 'high'"),
        ("MF", "params: {k: 2.5}", "k: Input should be a valid integer"),
        ("MF", "params: {seed: 1}", "seed cannot be set: it is the experiment's `seed`"),
        ("SASRec", "params: {model_selection: best}", "Cornac gets no validation set"),
        ("ItemKNN", "params: {similarity: msd}", "invalid arguments for ItemKNN"),
        ("MF", "tune: {grid: {k: [2, many]}}", "k: Input should be a valid integer"),
        ("GPTop", "tune: true", "has no ranges to search"),
    ],
)
def test_invalid_entry_is_refused_before_any_work(cli, ratings, name, settings, message):
    assert message in run_refused(cli, f'{{name: "cornac:{name}", {settings}}}')


@needs_cornac
def test_fit_is_refused(cli, ratings):
    message = cli.run_refused("fit", "cornac:MF", "--data", "ratings.csv", "-o", "model")
    assert "runs on Cornac, whose objects cannot be saved without pickle" in message


@needs_cornac
def test_strings_are_converted_by_the_type_of_the_default():
    import cornac

    raw_params = {"autoencoder_structure": ["60", "20"], "beta": "1e-1", "use_gpu": "no", "k": "3"}
    params = registry.adapt_model_class(cornac.models.VAECF).Params.from_raw(raw_params, "params")
    assert (params.autoencoder_structure, params.beta, params.k) == ([60, 20], 0.1, 3)
    assert params.use_gpu is False
    assert build_model("cornac:EASE", lamb="0.5").params.lamb == 0.5


@needs_cornac
def test_every_search_range_is_valid_for_its_model():
    import cornac

    tunable_names = set()
    for name, candidate in vars(cornac.models).items():
        if isinstance(candidate, type) and registry.is_cornac_class(candidate):
            try:
                adapter_class = registry.adapt_model_class(candidate)
            except InputError:
                continue
            for key, domain in adapter_class.tags.search_space.items():
                for value in domain if isinstance(domain, tuple) else (domain.low, domain.high):
                    assert getattr(adapter_class.Params(**{key: value}), key) == value
                tunable_names.add(name)
    assert tunable_names >= {"VAECF", "SASRec", "TIFUKNN", "EASE", "BPR", "MF", "GRU4Rec"}


@needs_cornac
def test_models_command_shows_the_parameters_without_torch(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    output = cli("models", "cornac:VAECF").out
    assert "ratings: no, history: yes" in output
    assert "autoencoder_structure" in output
    assert "0.05 to 1" in output


@needs_cornac
@pytest.mark.parametrize(
    ("library", "models"),
    [
        (
            "cornac",
            [
                {"name": "custom:Noisy", "tune": {"trials": 2, "folds": 1}},
                {"name": "cornac:BPR", "tune": {"grid": {"k": [2, 4]}, "folds": 1}},
                {"name": "cornac:TIFUKNN"},
                {"name": "cornac:HPF", "params": {"max_iter": 2}},
            ],
        ),
        pytest.param(
            "torch",
            [
                {
                    "name": "cornac:VAECF",
                    "params": {"n_epochs": 1},
                    "tune": {"trials": 2, "folds": 1},
                },
                {"name": "cornac:IBPR", "params": {"max_iter": 1}},  # It has no seed argument.
            ],
            marks=needs_torch,
        ),
    ],
    ids=["cornac", "torch"],
)
def test_run_is_silent_recorded_and_independent_of_jobs(ratings, capfd, library, models):
    Path("custom.py").write_text(PLUGIN_SOURCE)
    config = {"data": "ratings.csv", "split": "leave-last-out", "plugins": ".", "models": models}
    numpy_state = np.random.get_state()[1].copy()
    for job_count in (1, 3):
        assert not cfbench.run(config, out=f"out{job_count}", jobs=job_count).failures
    assert capfd.readouterr() == ("", "")
    assert (np.random.get_state()[1] == numpy_state).all()
    assert {path.name for path in Path().iterdir()} == {"custom.py", "ratings.csv", "out1", "out3"}
    first, second = (get_only_directory(name) for name in ("out1", "out3"))
    assert first.name == second.name
    assert read_deterministic_files(first) == read_deterministic_files(second)
    record = read_record("out1")
    assert record["versions"][library].startswith(importlib.metadata.version(library))
    assert record["models"][1]["engine"] == "cornac"
    assert record["models"][1]["params"]["values"] == "auto"
    assert record["models"][1]["params"]["learning_rate"] > 0


@needs_cornac
def test_source_hash_covers_the_version_of_torch_only_if_the_model_uses_it(monkeypatch):
    def compute_hashes(torch_version):
        versions = {"torch": torch_version}
        monkeypatch.setattr(importlib.metadata, "version", lambda name: versions.get(name, "1"))
        return [registry.find_plugin(f"cornac:{name}").source_hash for name in ("EASE", "VAECF")]

    old, new = compute_hashes("2.0"), compute_hashes("2.1")
    assert old[0] == new[0]
    assert old[1] != new[1]


@needs_cornac
def test_subclass_that_overrides_score_takes_no_history(cli):
    Path("custom.py").write_text(PLUGIN_SOURCE)
    assert "history: no" in cli("models", "custom:CustomEase").out


@needs_cornac
def test_only_the_calling_thread_is_silenced(capsys):
    from cfbench.models.adapters.cornac_isolation import isolate_call

    with isolate_call(seed=0, uses_torch=False):
        print("from Cornac")
        thread = threading.Thread(target=print, args=["progress"])
        thread.start()
        thread.join()
    print("summary")
    assert capsys.readouterr().out == "progress\nsummary\n"
