import errno
import signal
import sys
from pathlib import Path

import pytest

from cfbench.execution import checkpoints
from cfbench.experiment import results_writer
from tests.support import (
    CFBENCH_COMMAND,
    get_only_directory,
    read_deterministic_files,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@posix_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_resume_after_a_signal_runs_only_unfinished_tasks(cli, gate, start_process, signal_number):
    cli("run", "gated.yaml")
    expected = read_deterministic_files(get_only_directory())
    gate.close()
    process = start_process(*CFBENCH_COMMAND, "run", "gated.yaml", "--jobs", 1)
    gate.wait_until_blocked()
    process.send_signal(signal_number)
    assert process.wait(30) == (130 if signal_number == signal.SIGINT else -signal_number)
    assert "Traceback" not in process.log_path.read_text()
    assert read_deterministic_files(get_only_directory()) == expected
    assert "is unfinished" in cli("report", "results").err

    gate.close()
    gate.open()
    cli("run", "gated.yaml", "--resume")
    assert sorted(seed for seed, _ in gate.read_fit_log()) == [2, 3]
    assert read_deterministic_files(get_only_directory()) == expected
    assert "already complete" in cli("run", "gated.yaml", "--resume").err


@pytest.mark.parametrize(
    "patch_target", [(checkpoints, "write_npz"), (results_writer, "write_record")]
)
def test_resume_after_enospc_recomputes_a_corrupt_checkpoint(cli, gate, monkeypatch, patch_target):
    cli("run", "gated.yaml", "--out", "reference")
    original, calls = getattr(*patch_target), []

    def write_until_disk_full(*arguments, **options):
        calls.append(1)
        if len(calls) > 30 or patch_target[0] is results_writer:
            raise OSError(errno.ENOSPC, "No space left on device")
        original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(*patch_target, write_until_disk_full)
        assert "No space left" in cli("run", "gated.yaml", "--jobs", 1, status=1).err
    assert not list(Path("results").glob("ratings-*"))
    corrupt_path = max(
        get_only_directory("results/.partial").glob("*.npz"), key=lambda path: path.stat().st_size
    )
    content = corrupt_path.read_bytes()
    corrupt_path.write_bytes(content[:2000] + bytes(100) + content[2100:])
    assert "were already done" in cli("run", "gated.yaml", "--resume").err
    assert read_deterministic_files(get_only_directory()) == read_deterministic_files(
        get_only_directory("reference")
    )


def test_failed_rerun_preserves_previous_results(cli, gate):
    cli("run", "gated.yaml")
    expected = read_deterministic_files(get_only_directory())
    Path("broken").touch()
    completed = cli("run", "gated.yaml", status=1)
    assert "has scores for gated from an earlier run" in completed.err
    assert "gated failed" in completed.err
    assert read_deterministic_files(get_only_directory()) == expected
    assert "gated" in cli("report", "results").out
    Path("broken").unlink()
    assert "were already done" in cli("run", "gated.yaml", "--resume").err
    assert read_deterministic_files(get_only_directory()) == expected
    assert not list(Path("results/.partial").iterdir())


def test_concurrent_runs_share_an_output_directory(cli, gate, start_process):
    gate.close()
    first = start_process(*CFBENCH_COMMAND, "run", "gated.yaml")
    gate.wait_until_blocked()
    second = start_process(*CFBENCH_COMMAND, "run", "gated.yaml")
    cli("run", "gated.yaml", "--models", "mode")
    gate.wait_until(lambda: "Waiting for another process" in second.log_path.read_text())
    gate.open()
    assert (first.wait(60), second.wait(60)) == (0, 0)
    messages = cli("report", "results").err
    assert "2 runs" in messages
    assert "Left out" not in messages
