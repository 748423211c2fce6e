import compileall
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import cfbench
from cfbench.cli import run_command
from cfbench.models import registry
from cfbench.testing import make_example_ratings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Resolved at import, since each test changes the working directory.
_REAL_DATA = Path(path).resolve() if (path := os.environ.get("CFBENCH_TEST_DATA")) else None


def pytest_sessionstart():
    """Write bytecode once, or under PYTHONDONTWRITEBYTECODE each subprocess would compile it."""
    compileall.compile_dir(Path(cfbench.__file__).parent, quiet=2)


@pytest.fixture(scope="session")
def find_real_data():
    """Return a function that gives the path of a real data file, or skips the test without it."""

    def find_path(name):
        if _REAL_DATA is None or not (_REAL_DATA / name).exists():
            pytest.skip(f"needs {name} in the directory that CFBENCH_TEST_DATA names")
        return (_REAL_DATA / name).resolve()

    return find_path


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _use_wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "130")


@pytest.fixture(autouse=True)
def _reset_registered_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def short_auto_fit(monkeypatch):
    """Limit `auto` to 20 Gibbs sweeps, for a test that does not depend on its accuracy."""
    for name in ("_FOLD_SWEEPS", "_MIN_SWEEPS", "_MAX_SWEEPS"):
        monkeypatch.setattr(f"cfbench.models.auto_rating.model.{name}", 20)


@pytest.fixture
def ratings():
    """Generate ratings, write them to ratings.csv and return them."""
    frame = make_example_ratings()
    frame.to_csv("ratings.csv", index=False)
    return frame


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


class Cli:
    """Runs commands in this process, and asserts their exit status."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments, status=0):
        self.capsys.readouterr()
        completed = CommandResult(run_command(list(map(str, arguments))), *self.capsys.readouterr())
        assert completed.status == status, completed.err
        return completed

    def run(self, experiment, *options, status=0):
        """Run an experiment given as YAML. Its data is ratings.csv unless it says otherwise."""
        data = "" if "data:" in experiment else "data: {path: ratings.csv}\n"
        Path("experiment.yaml").write_text(data + experiment, "utf-8")
        return self("run", "experiment.yaml", *options, status=status)

    def run_refused(self, *arguments):
        """Run a command that must exit with status 2 and write no file, and return its stderr."""
        paths_before = set(Path().rglob("*"))
        completed = self(*arguments, status=2)
        assert set(Path().rglob("*")) == paths_before
        assert not completed.out
        return completed.err


@pytest.fixture
def cli(capsys):
    return Cli(capsys)
