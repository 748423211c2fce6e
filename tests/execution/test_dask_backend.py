"""Tests against a real Dask scheduler and workers, all on the loopback interface."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

import cfbench
from tests.needs_cornac import needs_cornac
from tests.support import CFBENCH_COMMAND, get_only_directory, read_deterministic_files

pytest.importorskip("distributed", reason="needs the cluster extra")
DASK_COMMAND = [sys.executable, "-m", "dask"]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def scheduler_address(start_process, gate):
    start_process(
        *DASK_COMMAND,
        "scheduler",
        *LOOPBACK_OPTIONS,
        "--port",
        0,
        "--scheduler-file",
        "scheduler.json",
    )
    file = Path("scheduler.json")
    gate.wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
    return json.loads(file.read_text())["address"]


@pytest.fixture
def start_worker(start_process, gate, scheduler_address, tmp_path_factory):
    def start_worker_process(**environment):
        # A separate working directory, in which the relative data path does not exist.
        directory = tmp_path_factory.mktemp("worker")
        options = ["--nthreads", 1, "--no-nanny", "--local-directory", directory]
        worker = start_process(
            *DASK_COMMAND,
            "worker",
            scheduler_address,
            *LOOPBACK_OPTIONS,
            *options,
            cwd=directory,
            env=os.environ | environment,
        )
        gate.wait_until(lambda: "Registered to" in worker.log_path.read_text())
        return worker

    return start_worker_process


def test_results_equal_local_results_after_a_worker_is_killed(
    cli, gate, start_process, scheduler_address, start_worker
):
    workers = {worker.pid: worker for worker in (start_worker(), start_worker())}
    cli("run", "gated.yaml", "--out", "local")
    gate.close()
    client = start_process(*CFBENCH_COMMAND, "run", "gated.yaml", "--scheduler", scheduler_address)
    workers[gate.wait_until_blocked()].kill()
    gate.open()
    assert client.wait(90) == 0, client.log_path.read_text()
    assert {pid for _, pid in gate.read_fit_log()} == set(workers)
    assert get_only_directory().name == get_only_directory("local").name
    assert read_deterministic_files(get_only_directory()) == read_deterministic_files(
        get_only_directory("local")
    )

    options = {"lambda_grid": True, "data": "ratings.csv"}
    remote = cfbench.tune("svd-als2", scheduler=scheduler_address, **options)
    assert remote.trials.equals(cfbench.tune("svd-als2", **options).trials)


def test_remote_scores_of_auto_models_and_rankers_equal_local_scores(
    ratings, scheduler_address, start_worker
):
    start_worker()
    options = {"data": "ratings.csv", "models": ["auto", "auto-rank", "ease", "ials", "rp3beta"]}
    remote, local = cfbench.run(scheduler=scheduler_address, **options), cfbench.run(**options)
    assert not remote.failures
    assert remote.metrics.equals(local.metrics)
    assert remote.ranking.equals(local.ranking)


def test_remote_lists_of_held_out_users_equal_local_lists(ratings, scheduler_address, start_worker):
    start_worker()
    split = {"kind": "user-holdout", "validation": "cv", "refit": True}
    models = ["svd-als2", {"name": "markov", "tune": {"trials": 2}}]
    config = {"data": "ratings.csv", "split": split, "ranking": {"queries": "per-event"}}
    remote, local = (
        cfbench.run(config | {"models": models}, scheduler=address)
        for address in (scheduler_address, None)
    )
    assert not remote.failures
    assert remote.metrics.equals(local.metrics)
    assert remote.lists.equals(local.lists)


NOTEBOOK_CELL = """
import cfbench, cluster_helper, numpy

class Offset(cfbench.Parameters):
    offset: float = 0

class Constant(cfbench.Model[Offset]):
    Params = Offset

    def fit(self, ratings):
        self.level = cluster_helper.get_level() + self.params.offset

    def predict(self, pairs):
        return numpy.full(len(pairs), self.level)

cfbench.register("constant", Constant)
"""


def test_registered_class_is_serialized_with_its_dependencies(
    scheduler_address, start_worker, monkeypatch
):
    Path("cluster_helper.py").write_text("def get_level(): return 2.5")
    monkeypatch.syspath_prepend(Path.cwd())
    exec(NOTEBOOK_CELL, {"__name__": "__main__"})
    start_worker()
    config = {"data": "ratings.csv", "models": {"name": "constant", "params": {"offset": 1}}}
    result = cfbench.run(config, scheduler=scheduler_address)
    assert not result.failures
    assert set(result.predictions["constant"]) == {3.5}


@pytest.mark.parametrize("killed_worker", ["busy", "idle"])
def test_run_survives_worker_loss_after_replicas_are_dropped(
    cli, gate, start_process, scheduler_address, start_worker, killed_worker
):
    from distributed import Client

    workers = {worker.pid: worker for worker in (start_worker(), start_worker())}
    cli("run", "gated.yaml", "--out", "local")
    gate.close()
    client = start_process(*CFBENCH_COMMAND, "run", "gated.yaml", "--scheduler", scheduler_address)
    busy_pid = gate.wait_until_blocked()
    with Client(scheduler_address, set_as_default=False) as observer:
        gate.wait_until(lambda: sum(map(len, observer.processing().values())) == 1)
        gate.wait_until(
            lambda: observer.amm.run_once() or max(map(len, observer.who_has().values())) == 1
        )
    workers[busy_pid if killed_worker == "busy" else (set(workers) - {busy_pid}).pop()].kill()
    gate.open()
    assert client.wait(90) == 0, client.log_path.read_text()
    assert read_deterministic_files(get_only_directory()) == read_deterministic_files(
        get_only_directory("local")
    )


def test_loss_of_all_workers_times_out_with_an_error(
    gate, start_process, scheduler_address, start_worker
):
    worker = start_worker()
    gate.close()
    program = """
from unittest.mock import patch

with patch("cfbench.execution.dask_backend.WORKER_TIMEOUT_SECONDS", 2):
    import cfbench.__main__
"""
    client = start_process(
        sys.executable, "-c", program, "run", "gated.yaml", "--scheduler", scheduler_address
    )
    gate.wait_until_blocked()
    worker.kill()
    assert client.wait(60) == 1
    assert "--resume" in client.log_path.read_text()
    assert "Traceback" not in client.log_path.read_text()


def test_worker_version_mismatch_is_rejected(cli, scheduler_address, start_worker):
    Path("old/cfbench").mkdir(parents=True)
    Path("old/cfbench/__init__.py").touch()
    Path("old/cfbench/version.py").write_text("__version__ = '0.0.1'")
    start_worker(PYTHONPATH=str(Path("old").absolute()), PYTHONDONTWRITEBYTECODE="1")
    assert "has cfbench 0.0.1" in cli.run_refused(
        "run", "gated.yaml", "--scheduler", scheduler_address
    )


def test_unreachable_scheduler_is_rejected(cli, gate, monkeypatch):
    monkeypatch.setattr("cfbench.execution.dask_backend.CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # Bound by this test, but not listening.
        closed_address = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert "cannot reach a Dask scheduler" in cli.run_refused(
            "run", "gated.yaml", "--scheduler", closed_address
        )


def test_no_socket_is_opened_without_the_scheduler_option(cli, gate, monkeypatch):
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.fail("opened a socket"))
    cli("run", "gated.yaml")


@needs_cornac
def test_cornac_results_equal_local_results(cli, ratings, scheduler_address, start_worker):
    start_worker()
    experiment = 'split: leave-last-out\nmodels: ["cornac:BPR", "cornac:MF", "cornac:SPop"]'
    cli.run(experiment, "--out", "local")
    cli.run(experiment, "--scheduler", scheduler_address)
    assert read_deterministic_files(get_only_directory()) == read_deterministic_files(
        get_only_directory("local")
    )
