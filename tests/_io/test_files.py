"""Atomic file replacement, which preserves modes and symbolic links, and file locks."""

import errno
import os
import stat
import sys
from pathlib import Path

import pytest

import cfbench
from cfbench._io.files import write_atomically

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and links")
COMMANDS = {
    "model": ["fit", "mode", "--data", "ratings.csv", "-o", "model"],
    "top.csv": ["recommend", "model", "-o", "top.csv"],
    "top.parquet": ["recommend", "model", "-o", "top.parquet"],
    "splits/*/train.csv": ["data", "split", "e.yaml", "-o", "splits"],
    "results/ratings-*/predictions.parquet": ["run", "e.yaml"],
    "results/report.md": ["report", "results", "--format", "md"],
}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("error_code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_run_succeeds_on_a_file_system_without_locks(cli, ratings, monkeypatch, error_code):
    def raise_os_error(*_):
        raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", raise_os_error)
    for _ in range(2):
        cli.run("models: [mode]")
    assert not list(Path("results/.partial").iterdir())


@needs_posix
@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("pattern", COMMANDS)
def test_replaced_output_keeps_its_mode_and_symlink(cli, ratings, pattern, is_link):
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [mode]")
    cfbench.fit("mode", data=ratings, save_to="model")
    cfbench.run("e.yaml", out="results")
    cli(*COMMANDS[pattern])
    [path] = Path().glob(pattern)
    if is_link:
        Path("storage").mkdir()
        path.symlink_to(path.move_into("storage").absolute())
    path.chmod(0o640)
    inode = path.stat().st_ino
    cli(*COMMANDS[pattern])
    assert path.stat().st_ino != inode
    assert (get_mode(path), path.is_symlink()) == (0o640, is_link)


@needs_posix
def test_temporary_file_has_the_mode_of_the_target():
    path = Path("output")
    path.touch(0o600)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("private")
        assert get_mode(temporary_path) == 0o600
