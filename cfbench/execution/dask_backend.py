"""Running tasks on an existing Dask cluster."""

import logging
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import replace
from functools import partial
from typing import Any

from cfbench._runtime.blas_threads import limit_blas_threads
from cfbench._runtime.context import initialize_numba
from cfbench._runtime.parallel import CorePool, TaskProgress
from cfbench.errors import ClusterError, InputError, ModelError
from cfbench.execution.evaluation import TaskResult, execute_tasks
from cfbench.execution.split_cache import SplitCache
from cfbench.execution.tasks import Task
from cfbench.models import registry
from cfbench.models.plugins.source_hash import is_user_module
from cfbench.models.spec import ModelSpec
from cfbench.version import __version__

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.05
_RESUME_HINT = "Finished work is kept: run again with --resume"
# A Dask worker cannot import libraries in its main thread, so a lock serialises the imports.
_import_lock = threading.Lock()


class DaskBackend:
    """Submits groups of tasks to the workers of a connected Dask client."""

    def __init__(self, client: Any, split_cache: SplitCache) -> None:
        self.client = client
        # The scheduler can recompute a submitted task, but scattered data is lost with its workers.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self.split_cache_future = client.submit(
                partial(SplitCache, *split_cache.constructor_args), pure=False
            )

    def execute_groups(
        self, task_groups: Sequence[list[Task]]
    ) -> Iterator[tuple[list[Task], list[TaskResult]]]:
        """Submit `task_groups`, and yield each group with its results, in order of completion.

        Raises:
            ClusterError: If the connection to the scheduler, or every worker, is lost.
        """
        import distributed

        pending = {}
        specs = {task.spec.name: task.spec for group in task_groups for task in group}
        pickled_classes = {name: _serialize_class(spec) for name, spec in specs.items()}
        for index, group in enumerate(task_groups):
            remote_tasks = [
                replace(task, spec=replace(task.spec, model_class=pickled_classes[task.spec.name]))
                for task in group
            ]
            # The partial prevents Dask from traversing the arguments as a task graph.
            function = partial(_execute_on_worker, remote_tasks, __version__)
            key = f"cfbench-{self.split_cache_future.key}-{group[0].key}"
            future = self.client.submit(function, self.split_cache_future, key=key, priority=-index)
            pending[future] = group
        completed = distributed.as_completed(list(pending), loop=self.client.loop)
        try:
            while pending:
                while not completed.has_ready():
                    self._wait_for_worker()
                    time.sleep(_POLL_INTERVAL_SECONDS)
                future = next(completed)
                group = pending.pop(future)
                yield group, self._fetch_results(future, len(group))
                future.release()
        except (distributed.client.FutureCancelledError, OSError) as error:
            message = f"lost the cluster or its workers ({error}). {_RESUME_HINT}"
            raise ClusterError(message) from None

    def _fetch_results(self, future: Any, task_count: int) -> list[TaskResult]:
        """Return the results of `future`, or `task_count` failures if it crashed its workers."""
        import distributed

        while True:  # If the worker died after it finished, the scheduler recomputes the result.
            try:
                with suppress(TimeoutError):
                    return list(future.result(timeout=WORKER_TIMEOUT_SECONDS))
            except distributed.KilledWorker:
                return [TaskResult(error="it killed the workers that ran it")] * task_count
            self._wait_for_worker()

    def _wait_for_worker(self) -> None:
        """Raise TimeoutError unless the cluster has a worker within `WORKER_TIMEOUT_SECONDS`."""
        if not self.client.nthreads():
            self.client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)


@contextmanager
def connect_to_cluster(scheduler_address: str, split_cache: SplitCache) -> Iterator[DaskBackend]:
    """Connect to a Dask scheduler, and yield a backend that has sent it the data set.

    Raises:
        InputError: If Dask is not installed, the scheduler is unreachable or has no workers, or a
            worker does not have this version of cfbench.
    """
    try:
        import distributed
    except ImportError:
        raise InputError(
            "`scheduler` (--scheduler) needs Dask: pip install 'dask[distributed]'"
        ) from None
    try:
        client = distributed.Client(
            scheduler_address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler_address}: {error}") from None
    # The client also logs every error that it raises.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {scheduler_address} has no workers") from None
        for worker, version in client.run(_make_version_getter(), on_error="ignore").items():
            if version != __version__:
                actual = f"cfbench {version}" if version else "no cfbench"
                raise InputError(f"the worker {worker} has {actual}; install {__version__} there")
        yield DaskBackend(client, split_cache)


def _make_version_getter() -> Callable[[], str | None]:
    """Return a function that gives the installed version of cfbench, or None.

    A local function is pickled by value, so it runs even on a worker that lacks cfbench.
    """

    def get_version() -> str | None:
        try:
            from cfbench.version import __version__ as installed_version
        except ImportError:
            return None
        return installed_version

    return get_version


def _serialize_class(spec: ModelSpec) -> bytes | None:
    """Serialize an in-memory class by value, with all the uninstalled code that it refers to.

    Return None for any other class, which a worker imports by name and checks by hash.
    """
    import cloudpickle

    if not (
        spec.source_hash and registry.find_plugin(spec.name, spec.plugin_directories).is_in_memory
    ):
        return None
    with ExitStack() as stack:
        names = {getattr(module, "__name__", "") for module in sys.modules.copy().values()}
        for name in (names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            if "." not in name and is_user_module(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            return bytes(cloudpickle.dumps(spec.model_class))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"cannot send the class of {spec.name} to the workers ({error}). Name it as "
                "module:Class, and install it there"
            ) from None


def _execute_on_worker(
    tasks: list[Task], client_version: str, split_cache: SplitCache
) -> list[TaskResult]:
    """Load the model classes of one group of `tasks`, and execute it on a single core."""
    if client_version != __version__:  # This worker joined after `connect_to_cluster`.
        raise ClusterError(
            f"a worker has cfbench {__version__}, not {client_version}. {_RESUME_HINT}"
        )
    try:
        with _import_lock:
            tasks = [replace(task, spec=_load_model_class(task.spec)) for task in tasks]
            initialize_numba()
    except ModelError as error:
        return [TaskResult(error=str(error))] * len(tasks)
    # The worker's own threads provide the parallelism.
    with limit_blas_threads(), TaskProgress(CorePool(1)).acquire_core():
        return execute_tasks(tasks, split_cache, member_predictions=[])


def _load_model_class(spec: ModelSpec) -> ModelSpec:
    """Return `spec` with its `model_class` unpickled, or imported by name if it is None.

    Raises:
        ModelError: If the worker lacks the class or its libraries, or its source hash differs.
    """
    try:
        if spec.model_class:
            model_class, source_hash = pickle.loads(spec.model_class), spec.source_hash
        else:
            model_class, source_hash = registry.find_model_class_and_hash(
                spec.name, spec.plugin_directories
            )
        spec = replace(spec, model_class=model_class)
        spec.import_libraries()
    except (InputError, ImportError) as error:
        raise ModelError(f"install it on the workers: {error}") from None
    if source_hash != spec.source_hash:
        raise ModelError("a worker has another version of this plug-in")
    return spec
