"""Tasks: the fits and evaluations that an executor schedules."""

import hashlib
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, Literal

from cfbench.config.experiment import RankingSettings
from cfbench.execution.split_cache import SplitKey
from cfbench.models.spec import ModelSpec

# What a task retains. "scores": only its metrics, for a tuning trial. "held-out": also its cv and
# test predictions and its lists, for a results directory. "all": also its train predictions, for an
# ensemble member. "model": its metrics and the fitted model, for `fit` of an ensemble.
type RetentionPolicy = Literal["scores", "held-out", "all", "model"]


@dataclass(frozen=True, eq=False)
class Task:
    """The fit and evaluation of one model on one split.

    Attributes:
        label: The model's name in progress messages.
        split_key: The split to fit and evaluate on.
        spec: The model's class and parameters.
        retention: Which outputs the result retains.
        ranking: How to evaluate recommendation lists, or None to make no lists.
        members: For an ensemble, the tasks whose predictions it combines.
    """

    label: str
    split_key: SplitKey
    spec: ModelSpec
    retention: RetentionPolicy = "scores"
    ranking: RankingSettings | None = None
    members: Sequence[Task] = ()

    @property
    def is_local(self) -> bool:
        """Whether it reads files that a Dask worker lacks: stored or external predictions."""
        return bool(self.members) or self.spec.is_external

    @cached_property
    def key(self) -> str:
        """A hash that is equal for the tasks of one run that have the same result."""
        return self.compute_key(self.spec.params)

    def compute_key(self, params: dict[str, Any]) -> str:
        """Return the `key` that this task would have if its model had `params`."""
        member_keys = [member.key for member in self.members]
        identity = {**self.spec.get_identity(), "params": params}
        content = [repr(self.split_key), identity, self.retention, repr(self.ranking), member_keys]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def group_tasks(tasks: Sequence[Task], max_tasks_per_search: int) -> list[list[Task]]:
    """Group the `tasks` that can share computation.

    Tasks that differ only in `n_epochs` share one fit, and are sorted by `n_epochs`. Tasks with the
    same neighbour search share it, in groups of at most `max_tasks_per_search`.
    """
    groups: dict[Hashable, list[Task]] = {}
    for task in tasks:
        key: Hashable = task.key
        if task.spec.tags.fits_by_epoch:
            key = task.compute_key({**task.spec.params, "n_epochs": None})
        elif search_key := task.spec.neighbour_search_key:
            keys = ((task.split_key, search_key, index) for index in count())
            key = next(key for key in keys if len(groups.get(key, ())) < max_tasks_per_search)
        groups.setdefault(key, []).append(task)
    return [
        sorted(group, key=lambda task: task.spec.params.get("n_epochs", 0))
        for group in groups.values()
    ]


def format_task_labels(tasks: Sequence[Task]) -> str:
    """Join the distinct labels of `tasks` with commas."""
    return ", ".join(dict.fromkeys(task.label for task in tasks))
