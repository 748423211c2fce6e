"""The package as a whole: import layers, lazy imports, dependencies and the test layout."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support import ROOT

# A module may import from its own layer and from those listed before it.
LAYERS = [
    "version", "errors", "config", "_arrays", "_runtime", "_compute", "_formatting", "_io", "data",
    "datasets", "retrieval", "splitting", "metrics", "tuning", "models", "persistence", "serving",
    "results", "report", "execution", "experiment", "examples", "api", "__init__", "testing", "cli",
    "__main__",
]  # fmt: skip
SOURCE_PATHS = sorted(ROOT.glob("cfbench/**/*.py"))


def build_import_graph():
    """Map each module to its imports, including function-level and type-checking ones."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCE_PATHS}
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                graph[module] |= names & set(paths)
    return graph


def get_imported_modules(*arguments):
    program = (
        "import sys; from cfbench.cli import run_command; assert not run_command()\n"
        "print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    return set(output.splitlines()[-1].split())


def test_scikit_learn_is_pinned_to_the_tested_minor_version():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [requirement] = [Requirement(line) for line in dependencies if line.startswith("scikit-learn")]
    installed = Version(version("scikit-learn"))
    assert installed in requirement.specifier
    assert f"{installed.major}.{installed.minor + 1}" not in requirement.specifier


def test_only_the_surprise_engine_requires_surprise(ratings):
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [svd-sgd]")
    program = "import sys; sys.modules['surprise'] = None; import cfbench.__main__"
    command = [sys.executable, "-c", program, "run", "e.yaml"]
    subprocess.run(command, check=True, capture_output=True)
    completed = subprocess.run([*command, "--engine", "surprise"], capture_output=True, text=True)
    assert completed.returncode == 2
    assert "needs scikit-surprise" in completed.stderr


@pytest.mark.parametrize(
    ("environment", "has_wheel"),
    [
        ({"sys_platform": "linux", "platform_machine": "x86_64"}, True),
        ({"sys_platform": "darwin", "platform_machine": "arm64"}, True),
        ({"sys_platform": "win32", "platform_machine": "AMD64"}, True),
        ({"sys_platform": "darwin", "platform_machine": "x86_64"}, False),
        ({"sys_platform": "win32", "platform_machine": "ARM64"}, False),
        ({"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.15"}, False),
    ],
)
def test_surprise_is_required_only_where_it_has_a_wheel(environment, has_wheel):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [requirement] = [
        Requirement(line) for line in dependencies if line.startswith("scikit-surprise")
    ]
    assert requirement.marker.evaluate({"python_version": "3.12", **environment}) == has_wheel


def test_no_upward_imports_or_cycles():
    graph = build_import_graph()
    graphlib.TopologicalSorter(graph).prepare()
    for module, imported in graph.items():
        layer, imported_layers = module.split(".")[1], {name.split(".")[1] for name in imported}
        assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1]), module


def test_help_imports_no_numerical_library():
    assert not get_imported_modules("--help") & {"numpy", "pyarrow", "pydantic", "numba", "pandas"}


def test_run_imports_no_unused_heavy_dependency(ratings):
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [svd-als1, knn-basic]")
    unused_modules = {
        "pandas",
        "sklearn",
        "matplotlib",
        "surprise",
        "distributed",
        "cornac",
        "torch",
    }
    assert not get_imported_modules("run", "e.yaml") & unused_modules


def test_each_test_directory_mirrors_a_package():
    tests_directory = ROOT / "tests"
    directories = {
        path.parent.relative_to(tests_directory) for path in tests_directory.rglob("*.py")
    }
    assert Path("serving") in directories
    unmatched = [
        directory.as_posix()
        for directory in sorted(directories)
        if directory.parts[:1] not in [("integration",), ("fixtures",)]
        and not (ROOT / "cfbench" / directory / "__init__.py").exists()
    ]
    assert unmatched == []
