"""Fast, reproducible collaborative-filtering experiments.

Public names are imported lazily, so that `cfbench --help` loads no numerical library.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cfbench.errors import ClusterError, InputError, ModelError
from cfbench.version import __version__

if TYPE_CHECKING:
    from cfbench.api import (
        RunResult,
        TuneResult,
        fit,
        load,
        load_results,
        run,
        tune,
        write_report,
        write_splits,
    )
    from cfbench.data.histories import Histories, Queries
    from cfbench.data.interactions import Pairs, Ratings, lookup
    from cfbench.models.base import (
        Ensemble,
        EnsembleParameters,
        EpochModel,
        Evidence,
        Model,
        Parameters,
        Ranker,
    )
    from cfbench.models.registry import register
    from cfbench.models.tags import Tags
    from cfbench.serving.recommender import Recommender
    from cfbench.tuning.space import Range

# The modules that define the public names, in ascending order of import time.
_PUBLIC_NAME_MODULES = (
    "api", "tuning.space", "models.tags", "data.histories", "data.interactions", "models.base",
    "models.registry", "serving.recommender",
)  # fmt: skip
__all__ = [
    "ClusterError", "Ensemble", "EnsembleParameters", "EpochModel", "Evidence", "Histories",
    "InputError", "Model", "ModelError", "Pairs", "Parameters", "Queries", "Range", "Ranker",
    "Ratings", "Recommender", "RunResult", "Tags", "TuneResult", "__version__", "fit", "load",
    "load_results", "lookup", "register", "run", "tune", "write_report", "write_splits",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import and return the public object called `name`."""
    for module_name in _PUBLIC_NAME_MODULES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"cfbench.{module_name}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'cfbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
