"""Execution of a plan on each of its splits: searches, then base models, then ensembles."""

from collections.abc import Callable, Sequence

from cfbench.errors import ModelError
from cfbench.execution.evaluation import TaskResult
from cfbench.execution.executor import Executor
from cfbench.execution.split_cache import SplitKey
from cfbench.execution.tasks import RetentionPolicy, Task
from cfbench.experiment.plan import ExperimentPlan
from cfbench.experiment.search import run_searches
from cfbench.experiment.validation import format_split_suffix


class ExperimentRunner:
    """Creates and runs the tasks of a plan that has one data set.

    Call `tune_models`, `fit_models` and `fit_ensembles` in that order.

    Attributes:
        ranking: The settings of the ranking evaluation, or None if no lists are evaluated.
        tasks: The completed tasks, by label and split. A model that failed on any split has none,
            since a mean over the remaining splits would be optimistic.
        failures: The first error message of each failed model, by label.
        searches: The parameter searches, by label and split.
    """

    def __init__(
        self, plan: ExperimentPlan, executor: Executor, evaluate_ranking: bool = True
    ) -> None:
        self.plan, self.executor = plan, executor
        self.ranking = plan.experiment.ranking if evaluate_ranking else None
        self.tasks: dict[str, dict[SplitKey, Task]] = {}
        self.failures: dict[str, str] = {}
        specs = plan.specs.items()
        self.ensemble_labels = [label for label, spec in specs if spec.is_ensemble]
        self.base_model_labels = [label for label, spec in specs if not spec.is_ensemble]
        self.searches = {
            (entry.label, key): plan.create_search(entry, key)
            for key in plan.split_keys
            for entry in plan.experiment.models
            if entry.tune
        }

    def get_task_result(self, task: Task) -> TaskResult:
        return self.executor.task_results[task.key]

    def tune_models(self) -> None:
        """Run the search of each entry that has `tune`, on every split."""
        run_searches(self.executor, list(self.searches.values()))

    def fit_models(self) -> None:
        """Fit and evaluate every base model on every split."""
        self._run_stage("models", self.base_model_labels, self.create_model_task)

    def fit_ensembles(self, retention: RetentionPolicy = "held-out") -> None:
        """Fit and evaluate every ensemble on every split. `retention` selects the outputs kept."""

        def create_task(label: str, key: SplitKey) -> Task:
            members = self._select_members(label, key)
            ranking = None if any(member.spec.is_external for member in members) else self.ranking
            return Task(label, key, self.plan.specs[label], retention, ranking, members)

        self._run_stage("ensembles", self.ensemble_labels, create_task)

    def create_model_task(self, label: str, split_key: SplitKey) -> Task:
        """Return a base model's task, with the best parameters of its search if it has one.

        Raises:
            ModelError: If every trial of that search failed.
        """
        specs = self.plan.specs
        spec = specs[label]
        if search := self.searches.get((label, split_key)):
            if search.best_trial is None:
                raise ModelError(search.failure_message)
            spec = search.build_spec(search.best_trial.params)
        member_lists = [specs[ensemble].params["members"] for ensemble in self.ensemble_labels]
        may_be_member = any(
            label in members if members else spec.tags.gives_ratings for members in member_lists
        )
        ranking = self.ranking if spec.can_recommend else None
        return Task(label, split_key, spec, "all" if may_be_member else "held-out", ranking)

    def _run_stage(
        self, stage_name: str, labels: Sequence[str], create_task: Callable[[str, SplitKey], Task]
    ) -> None:
        """Run a task for each of `labels` on each split, and update `tasks` and `failures`."""
        tasks = []
        for key in self.plan.split_keys:
            for label in labels:
                try:
                    tasks.append(create_task(label, key))
                except ModelError as error:
                    self._record_failure(label, key, str(error))
        tasks = [task for task in tasks if task.label not in self.failures]
        results = self.executor.run_tasks(tasks, f"Fitting {stage_name} ({len(tasks)} fits)")
        for task, result in zip(tasks, results, strict=True):
            if result.error:
                self._record_failure(task.label, task.split_key, result.error)
        for task in tasks:
            if task.label not in self.failures:
                self.tasks.setdefault(task.label, {})[task.split_key] = task

    def _record_failure(self, label: str, key: SplitKey, message: str) -> None:
        self.failures.setdefault(label, message + format_split_suffix(key, self.plan.split_keys))

    def _select_members(self, label: str, key: SplitKey) -> list[Task]:
        """Return the tasks of the members of ensemble `label` on split `key`, sorted by label.

        They are those in `members`, or else the base models whose cv R² exceeds `min_r2`.
        """
        if not self.plan.experiment.split.has_cv:
            raise ModelError(
                "an ensemble is fitted on the cv split, and this experiment has none. Use a "
                "`split` with a cv fraction, leave-last-out with `cv: true`, or a cv file"
            )
        params = self.plan.specs[label].params
        tasks = {
            name: self.tasks[name][key] for name in self.base_model_labels if name in self.tasks
        }
        cv_scores = {name: self.get_task_result(tasks[name]).scores.get("cv") for name in tasks}
        for member in params["members"] or []:
            if member in self.failures:
                raise ModelError(f"its member {member} failed; fix it, or remove it from `members`")
            if tasks[member].spec.is_external and not cv_scores[member]:
                raise ModelError(f"its member {member} has no predictions for the cv rows")
        member_labels = params["members"] or [
            name for name, scores in cv_scores.items() if scores and scores["r2"] > params["min_r2"]
        ]
        if not member_labels:
            raise ModelError(
                f"no base model in this run has a cv R² above min_r2 ({params['min_r2']:g}). "
                "Add a better model, lower min_r2, or list `members`"
            )
        return [tasks[name] for name in sorted(set(member_labels))]
