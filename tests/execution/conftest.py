import json
import signal
import subprocess
import time
from pathlib import Path

import pytest


class Gate:
    """Writes gated.yaml, a four-seed experiment whose seed 2 blocks while the gate is closed."""

    def __init__(self):
        gated_entry = {
            "name": "gated_plugin:GatedModel",
            "label": "gated",
            "params": {"directory": str(Path.cwd())},
        }
        tuned_entry = {"name": "baseline-regression", "tune": {"grid": {"reg": [1, 4]}}}
        experiment = {
            "data": "ratings.csv",
            "seed": [0, 1, 2, 3],
            "plugins": str(Path(__file__).parent),
            "models": ["svd-sgd", gated_entry, tuned_entry, "knn-baseline", "ensemble-weighted"],
        }
        Path("gated.yaml").write_text(json.dumps(experiment))

    def close(self):
        Path("fits.log").write_text("")
        Path("gate").touch()

    def open(self):
        Path("gate").unlink()

    def read_fit_log(self):
        """Return (seed, pid) for each fit that started since the last `close`."""
        return [tuple(map(int, line.split())) for line in Path("fits.log").read_text().splitlines()]

    def wait_until_blocked(self):
        """Wait until the fit for seed 2 has started, and return its pid."""
        self.wait_until(lambda: 2 in dict(self.read_fit_log()))
        return dict(self.read_fit_log())[2]

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def gate(ratings):
    return Gate()


@pytest.fixture
def start_process():
    """Yield a function that starts a process with its own log file. Teardown kills each one."""
    processes = []
    # Children inherit a background job's SIG_IGN, but a handler is reset to the default on exec.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def spawn_process(*command, **options):
        log_path = Path(f"process-{len(processes)}.log").absolute()
        with log_path.open("w") as file:
            processes.append(
                subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
            )
        processes[-1].log_path = log_path
        return processes[-1]

    yield spawn_process
    signal.signal(signal.SIGINT, previous_handler)
    for process in processes:
        process.kill()
        process.wait()
