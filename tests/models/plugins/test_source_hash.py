"""A plug-in's results come from the source code that its fingerprint covers."""

import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import cfbench
from cfbench.models import registry

PLUGIN_TEMPLATE = """
import numpy as np
import cfbench
{preamble}
class Mine(cfbench.Model):
    def fit(self, ratings):
        {fit_body}
    def predict(self, pairs):
        return np.full(len(pairs), self.level)
"""
needs_lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")


def write_source(path, text):
    """Write `text` with a fixed mtime, so that stale bytecode would pass Python's check."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (1e9, 1e9))


def run_plugin(name, directory="."):
    """Return the first prediction of the model `name`, and the results directory."""
    config = {"data": "ratings.csv", "plugins": directory, "models": {"name": name, "label": "m"}}
    result = cfbench.run(config, out="results", resume=True)
    return result.predictions["m"][0], result.folders[0]


def assert_edit_takes_effect(before, after):
    assert (before[0], after[0]) == (1, 5)
    assert before[1] != after[1]


@pytest.fixture(autouse=True)
def _enable_bytecode_cache(ratings, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


def run_script(source, **environment):
    """Run `source` in a subprocess, and return the first prediction of its `result`."""
    write_source("script.py", f"{source}\nprint(result.predictions['m'][0])")
    environment |= {"PYTHONDONTWRITEBYTECODE": "1"}
    search_path = [environment.get("PYTHONPATH"), str(Path(cfbench.__file__).parents[1])]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    return float(
        subprocess.check_output([sys.executable, "script.py"], env=os.environ | environment)
    )


@pytest.mark.parametrize("second_directory", ["a", "b"])
def test_edited_or_same_named_file_changes_the_fingerprint(second_directory):
    results = []
    for directory, function in [("a", "min"), (second_directory, "max")]:
        fit_body = f"self.level = np.{function}(ratings.values)"
        write_source(f"{directory}/mine.py", PLUGIN_TEMPLATE.format(preamble="", fit_body=fit_body))
        results.append(run_plugin("mine:Mine", directory))
    assert_edit_takes_effect(*results)


@pytest.mark.parametrize(
    ("preamble", "fit_body"),
    [
        ("from helper import LEVEL", "self.level = LEVEL"),
        ("", "import helper; self.level = helper.LEVEL"),
        ("import importlib", "self.level = importlib.import_module('hel' + 'per').LEVEL"),
        ("", "self.level = __import__('helper').LEVEL"),
        pytest.param("lazy import helper", "self.level = helper.LEVEL", marks=needs_lazy_imports),
        pytest.param(
            "lazy from helper import LEVEL", "self.level = LEVEL", marks=needs_lazy_imports
        ),
    ],
)
def test_edited_transitive_import_changes_the_fingerprint(preamble, fit_body):
    write_source("mine.py", PLUGIN_TEMPLATE.format(preamble=preamble, fit_body=fit_body))
    write_source("helper.py", "from transitive import LEVEL")
    results = []
    for level in (1, 5):
        write_source("transitive.py", f"LEVEL = {level}")
        results.append(run_plugin("mine:Mine"))
    assert_edit_takes_effect(*results)
    assert run_plugin("mine:Mine") == results[1]


def test_unrelated_file_is_not_in_the_fingerprint():
    write_source("mine.py", PLUGIN_TEMPLATE.format(preamble="", fit_body="self.level = 2"))
    expected = run_plugin("mine:Mine")
    write_source("unrelated.py", "")
    assert run_plugin("mine:Mine") == expected


@pytest.mark.parametrize(
    ("preamble", "expression"),
    [
        ("from .util import levels", "levels.LEVEL"),
        ("from .util import *", "levels.LEVEL"),
        ("import lab.util.levels", "lab.util.levels.LEVEL"),
        ("import lab.util.levels as levels", "levels.LEVEL"),
        ("from lab.namespace.inner import LEVEL", "LEVEL"),
        pytest.param(
            "lazy import lab.util.levels", "lab.util.levels.LEVEL", marks=needs_lazy_imports
        ),
        pytest.param("lazy from .util import levels", "levels.LEVEL", marks=needs_lazy_imports),
    ],
)
def test_edited_submodule_is_reloaded(preamble, expression):
    write_source("lab/__init__.py", "")
    write_source("lab/util/__init__.py", "__all__ = ['levels']")
    write_source("lab/namespace/inner.py", "from ..util.levels import LEVEL")
    write_source(
        "lab/model.py",
        PLUGIN_TEMPLATE.format(preamble=preamble, fit_body=f"self.level = {expression}"),
    )
    results = []
    for level in (1, 5):
        write_source(
            "lab/util/levels.py", f"import lab.model\nLEVEL = {level}"
        )  # a circular import
        results.append(run_plugin("lab.model:Mine"))
    assert_edit_takes_effect(*results)


def test_plugin_is_not_found_in_the_directory_of_an_earlier_run():
    write_source("a/mine.py", PLUGIN_TEMPLATE.format(preamble="", fit_body="self.level = 1"))
    run_plugin("mine:Mine", "a")
    with pytest.raises(cfbench.InputError, match="No module named 'mine'"):
        run_plugin("mine:Mine", "b")


def test_late_import_uses_the_files_that_were_hashed(ratings):
    source = PLUGIN_TEMPLATE.format(preamble="", fit_body="pass").replace(
        "self.level", "__import__('helper').LEVEL"
    )
    write_source("mine.py", source)
    write_source("helper.py", "LEVEL = 1")
    model_class = registry.find_model_class("mine:Mine", [Path.cwd()])
    write_source("helper.py", "LEVEL = 5")
    assert run_plugin("mine:Mine")[0] == 5
    assert model_class().predict([None]).tolist() == [1]


def test_plugin_class_can_be_pickled_by_name():
    write_source("mine.py", PLUGIN_TEMPLATE.format(preamble="", fit_body="pass"))
    model_class = registry.find_model_class("mine:Mine", [Path.cwd()])
    assert pickle.loads(pickle.dumps(model_class)) is model_class


@pytest.mark.parametrize(
    ("preamble", "fit_body"),
    [
        ("", "import helper; self.level = helper.LEVEL"),
        pytest.param("lazy import helper", "self.level = helper.LEVEL", marks=needs_lazy_imports),
    ],
)
def test_registered_class_is_not_resumed_after_its_helper_changes(preamble, fit_body):
    script = PLUGIN_TEMPLATE.format(preamble=preamble, fit_body=fit_body) + (
        "cfbench.register('m', Mine)\n"
        "result = cfbench.run(data='ratings.csv', models='m', out='results', resume=True)"
    )
    for level in (1, 5, 5):
        write_source("helper.py", f"LEVEL = {level}")
        assert run_script(script) == level
    report = cfbench.write_report("results", format="md").read_text("utf-8")
    assert "code version 2" in report
    assert "code version 3" not in report


def test_plugin_that_imports_unhashed_code_is_not_resumed():
    write_source(
        "mine.py",
        PLUGIN_TEMPLATE.format(preamble="import external", fit_body="self.level = external.LEVEL"),
    )
    script = (
        "import cfbench\n"
        "config = {'data': 'ratings.csv', 'models': {'name': 'mine:Mine', 'label': 'm'}}\n"
        "result = cfbench.run(config, out='results', resume=True)"
    )
    for level in (1, 5):
        write_source("other/external.py", f"LEVEL = {level}")
        assert run_script(script, PYTHONPATH="other") == level


def test_later_imports_of_the_caller_ignore_the_plugin_directory(monkeypatch):
    write_source(
        "lab/mine.py",
        PLUGIN_TEMPLATE.format(preamble="import common", fit_body="self.level = common.LEVEL"),
    )
    write_source("lab/unused.py", "")
    write_source("lab/common.py", "LEVEL = 1")
    write_source("caller/common.py", "LEVEL = 5")
    monkeypatch.syspath_prepend(Path("caller").absolute())
    search_path = list(sys.path)
    assert run_plugin("mine:Mine", "lab")[0] == 1
    assert sys.path == search_path
    assert importlib.util.find_spec("unused") is None
    assert importlib.import_module("common").LEVEL == 5
    del sys.modules["common"]


def test_plugin_directory_does_not_shadow_installed_packages():
    write_source(
        "mine.py",
        PLUGIN_TEMPLATE.format(preamble="import yaml", fit_body="self.level = len(yaml.__name__)"),
    )
    write_source("yaml.py", "raise SystemExit")
    write_source("numpy.py", "raise SystemExit")
    assert run_plugin("mine:Mine")[0] == 4


@pytest.mark.parametrize(
    ("preamble", "fit_body"),
    [
        ("", "self.level = np.{}(ratings.values)"),
        ("def aggregate(values): return np.{}(values)", "self.level = aggregate(ratings.values)"),
        (
            "OPTIONS = {{'f': '{}'}}",
            "self.level = getattr(np, OPTIONS['f'])([v for v in ratings.values])",
        ),
    ],
)
def test_redefined_notebook_class_changes_the_fingerprint(preamble, fit_body):
    results = []
    for function in ("min", "max"):
        namespace = {"__name__": "__main__"}
        exec(
            PLUGIN_TEMPLATE.format(
                preamble=preamble.format(function), fit_body=fit_body.format(function)
            ),
            namespace,
        )
        cfbench.register("mine", namespace["Mine"])
        results.append(run_plugin("mine"))
    assert_edit_takes_effect(*results)


def test_registered_class_is_not_resumed_after_a_global_changes():
    namespace = {"__name__": "__main__"}
    exec(PLUGIN_TEMPLATE.format(preamble="", fit_body="self.level = globals()['LEVEL']"), namespace)
    cfbench.register("mine", namespace["Mine"])
    results = []
    for level in (1, 5):
        namespace["LEVEL"] = level
        results.append(run_plugin("mine"))
    assert_edit_takes_effect(*results)


def test_fitted_plugin_keeps_its_code_when_the_file_changes(ratings):
    write_source("mine.py", PLUGIN_TEMPLATE.format(preamble="", fit_body="self.level = 2.0"))
    model = cfbench.fit("mine:Mine", data=ratings)
    write_source(
        "mine.py",
        PLUGIN_TEMPLATE.format(preamble="", fit_body="self.level = 2.0").replace(
            "self.level)", "4.0)"
        ),
    )
    assert run_plugin("mine:Mine")[0] == 4
    np.testing.assert_array_equal(model.predict(ratings)["prediction"], 2)


@pytest.mark.parametrize("caller_directory", [".", "other"])
def test_modules_imported_by_the_caller_are_not_replaced(caller_directory, monkeypatch):
    plugin, helper = f"plugin_{len(caller_directory)}", f"helper_{len(caller_directory)}"
    code = PLUGIN_TEMPLATE.format(
        preamble=f"import {helper}", fit_body=f"self.level = {helper}.LEVEL"
    )
    for directory in {".", caller_directory}:
        write_source(f"{directory}/{plugin}.py", code)
        write_source(f"{directory}/{helper}.py", "LEVEL = 2")
    monkeypatch.syspath_prepend(Path(caller_directory).absolute())
    caller_modules = list(map(importlib.import_module, (plugin, helper)))
    results = []
    for level in (1, 5):
        write_source(f"{helper}.py", f"LEVEL = {level}")
        results.append(run_plugin(f"{plugin}:Mine"))
        assert list(map(importlib.import_module, (plugin, helper))) == caller_modules
    assert_edit_takes_effect(*results)
    assert caller_modules[1].LEVEL == 2


@pytest.mark.parametrize(
    ("preamble", "fit_body"),
    [
        ("", "import shadowed; self.level = shadowed.LEVEL"),
        pytest.param(
            "lazy from shadowed import LEVEL", "self.level = LEVEL", marks=needs_lazy_imports
        ),
    ],
)
def test_late_import_ignores_a_same_named_module_of_the_caller(preamble, fit_body, monkeypatch):
    caller_module = ModuleType("shadowed")
    caller_module.__file__, caller_module.LEVEL = "other/shadowed.py", 2
    monkeypatch.setitem(sys.modules, "shadowed", caller_module)
    write_source("shadowed.py", "LEVEL = 1")
    write_source("mine.py", PLUGIN_TEMPLATE.format(preamble=preamble, fit_body=fit_body))
    assert run_plugin("mine:Mine")[0] == 1
    assert sys.modules["shadowed"] is caller_module


@needs_lazy_imports
def test_lazy_import_can_break_a_cycle(monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", ModuleType("helper"))
    write_source(
        "mine.py",
        PLUGIN_TEMPLATE.format(
            preamble="lazy from helper import LEVEL", fit_body="self.level = LEVEL"
        ),
    )
    write_source("helper.py", "from mine import Mine\nLEVEL = 2")
    assert run_plugin("mine:Mine")[0] == 2


def test_unresumable_run_is_reported_and_leaves_no_checkpoints(cli, monkeypatch):
    def fail_to_write(*_):
        raise OSError("No space left on device")

    namespace = {"__name__": "__main__"}
    exec(PLUGIN_TEMPLATE.format(preamble="", fit_body="self.level = 2"), namespace)
    cfbench.register("mine", namespace["Mine"])
    monkeypatch.setattr("cfbench.experiment.run.write_run_results", fail_to_write)
    assert "Cannot resume" in cli.run("models: [mine]", "--resume", status=1).err
    assert list(Path("results").rglob("*")) == [Path("results/.partial")]


def test_plugin_can_use_string_annotations_and_cached_kernels():
    kernels = """
from __future__ import annotations
import dataclasses, numba
@dataclasses.dataclass
class Options:
    level: float = 2
@numba.njit(cache=True)
def add(a, b):
    return a + b
"""
    write_source("lab/kernels.py", kernels)
    script = (
        "import cfbench\n"
        "model = {'name': 'mine:Mine', 'label': 'm'}\n"
        "result = cfbench.run({'data': 'ratings.csv', 'plugins': 'lab', 'models': model})"
    )
    for offset in (1, 2):  # The second process loads the kernel from the cache.
        fit_body = f"self.level = add(Options().level, {offset})"
        write_source(
            "lab/mine.py",
            PLUGIN_TEMPLATE.format(preamble="from kernels import Options, add", fit_body=fit_body),
        )
        assert run_script(script) == 2 + offset
