"""One model's result in one run, with its marks and descriptions of the evaluation protocol."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from cfbench.config.split import (
    CHRONOLOGICAL_SPLIT_KINDS,
    SEED_DEPENDENT_SPLIT_KINDS,
    describe_split,
)
from cfbench.metrics.registry import DEFAULT_RATING_METRIC, MeanStd, get_metric
from cfbench.results.reader import ResultsDirectory, RunDirectory
from cfbench.results.schema import ModelRecord

TIMESTAMP_MARK, ENSEMBLE_MARK, IGNORED_HISTORY_MARK, BLEND_MARK = "†", "‡", "§", "¶"

MARK_DESCRIPTIONS = {
    TIMESTAMP_MARK: "It used the times, or the order of events.",
    ENSEMBLE_MARK: "An ensemble, which has also seen the cv ratings.",
    IGNORED_HISTORY_MARK: (
        "It cannot take a history, so its lists were made from each user's train rows alone."
    ),
    BLEND_MARK: "A blend of several models, so it does not count as a single model.",
}


@dataclass(frozen=True)
class ModelResult:
    """One finished model of one run.

    In a report, `display_name` is `label` with whatever distinguishes it from others of that label.
    """

    run: RunDirectory
    label: str
    display_name: str

    @property
    def model_record(self) -> ModelRecord:
        return self.run.models[self.label]

    @property
    def is_ensemble(self) -> bool:
        return self.model_record.is_ensemble

    @property
    def is_blend(self) -> bool:
        return self.model_record.is_blend

    @property
    def is_single_model(self) -> bool:
        """Whether it is neither an ensemble nor a blend, and so can be named the best."""
        return not self.is_ensemble and not self.is_blend

    @property
    def is_popular(self) -> bool:
        """Whether it is the `popular` baseline."""
        return self.model_record.name == "popular"

    def get_marks(self, metric: str | None = None) -> list[str]:
        """Return the keys of `MARK_DESCRIPTIONS` that apply to this model.

        `ENSEMBLE_MARK` and `IGNORED_HISTORY_MARK` apply only in a comparison on a `metric`.
        """
        record = self.model_record
        marks = [TIMESTAMP_MARK] if record.used_times else []
        if metric and record.is_ensemble:
            marks.append(ENSEMBLE_MARK)
        if metric and record.ignored_history and get_metric(metric).required_output == "lists":
            marks.append(IGNORED_HISTORY_MARK)
        if record.is_blend:
            marks.append(BLEND_MARK)
        return marks

    def format_marked_name(self, metric: str | None) -> str:
        """Return `display_name` followed by `get_marks(metric)`."""
        return " ".join([self.display_name, *self.get_marks(metric)])

    @property
    def marked_name(self) -> str:
        return self.format_marked_name(None)

    def get_score(
        self, metric: str = DEFAULT_RATING_METRIC, part: str = "test", fold: int | None = None
    ) -> MeanStd:
        return self.run.get_score(self.label, metric, part, fold)

    def has_score(self, metric: str) -> bool:
        return not math.isnan(self.get_score(metric).mean)

    def get_warm_score(self, metric: str) -> MeanStd:
        return self.run.get_warm_score(self.label, metric)

    def get_mean_seconds(self) -> float:
        return self.run.get_mean_seconds(self.label)


def sort_by_score(model_results: Iterable[ModelResult], metric: str) -> list[ModelResult]:
    """Sort by the test score on `metric`, best first, and then by display name."""
    to_loss = get_metric(metric).to_loss
    return sorted(model_results, key=lambda r: (to_loss(r.get_score(metric).mean), r.display_name))


def get_k_values(model_results: Iterable[ModelResult]) -> list[int]:
    """Return the cutoffs that any of the results' runs scored, in ascending order."""
    return sorted({k for result in model_results for k in result.run.k_values})


def build_mark_legend(marks: Iterable[str]) -> list[str]:
    """Return a sentence for each distinct mark, in the order of `MARK_DESCRIPTIONS`."""
    used_marks = set(marks)
    return [f"{mark} {text}" for mark, text in MARK_DESCRIPTIONS.items() if mark in used_marks]


def format_footnote(
    sentences: Iterable[str], model_results: Iterable[ModelResult], metric: str | None = None
) -> str:
    """Join the non-empty `sentences` and the legend for the marks of `model_results`."""
    legend = build_mark_legend(mark for r in model_results for mark in r.get_marks(metric))
    return " ".join([*filter(None, sentences), *legend])


def describe_setup(directory: ResultsDirectory) -> str:
    """Describe the split and the seeds, as in "random split 60/16/24, seed 0"."""
    return f"{describe_split(directory.experiment['split'])}, {describe_seeds(directory)}"


def describe_seeds(directory: ResultsDirectory) -> str:
    seeds = directory.experiment["seed"]
    text = ", ".join(map(str, seeds)) if len(seeds) <= 10 else f"{seeds[0]} to {seeds[-1]}"
    return f"seeds {text}" if len(seeds) > 1 else f"seed {text}"


def describe_aggregation(run: RunDirectory) -> str:
    """Say what the means and SDs are taken over. Return "" if the run has one split."""
    seed_count, split_count = len(run.experiment["seed"]), len(run.splits)
    if seed_count > 1 and run.experiment["split"]["kind"] not in SEED_DEPENDENT_SPLIT_KINDS:
        return f"Mean ± SD over {seed_count} seeds, all on the same split."
    return f"Mean ± SD over {split_count} splits." if split_count > 1 else ""


def is_per_event(directory: ResultsDirectory) -> bool:
    """Return whether each test basket got a list, instead of each test user."""
    return bool(directory.experiment.get("ranking", {}).get("queries") == "per-event")


def has_held_out_users(directory: ResultsDirectory) -> bool:
    return directory.splits[0].history is not None


def describe_candidates(run: RunDirectory) -> str:
    """Describe the items that a list is selected from."""
    if run.experiment["ranking"].get("repeats"):
        return "all items"
    min_rating = run.experiment["data"][0].get("min_rating")
    return (
        "all unrated items" if min_rating is None else f"all items not rated {min_rating:g} or more"
    )


def is_validated_on_cv(directory: ResultsDirectory) -> bool:
    return bool(directory.experiment["split"].get("validation") == "cv")


def get_relevance_thresholds(run: RunDirectory) -> list[float]:
    """Return each split's minimum relevant rating, rounded up to a rating level (3.875 to 4)."""
    levels = [float(level) for level in run.record.data.levels if " to " not in level]
    thresholds = [split.relevant or 0 for split in run.splits]
    return [
        next((level for level in levels if level >= threshold - 1e-9), threshold)
        for threshold in thresholds
    ]


def describe_relevance(run: RunDirectory) -> str:
    """Describe a relevant test row, as in "a test rating of at least 4"."""
    ranking = run.experiment["ranking"]
    if run.is_implicit:
        text = "a test interaction"
    else:
        thresholds = sorted({f"{threshold:g}" for threshold in get_relevance_thresholds(run)})
        text = f"a test rating of at least {' or '.join(thresholds)}"
    if event_types := ranking.get("events"):
        text += f" ({' or '.join(event_types)})"
    return f"{text}, repeats included" if ranking.get("repeats") else text


def describe_ranking_protocol(run: RunDirectory) -> str:
    """Return a footnote on how many users got a list, and which test rows are relevant."""
    ranking, split_settings = run.experiment["ranking"], run.experiment["split"]
    user_counts = run.get_ranking_user_counts()
    users = f"{fmean(user_counts):,.0f} users"
    if is_per_event(run) and run.ranking_counts:
        users = (
            f"{run.ranking_counts.query_count / len(run.splits):,.0f} per-event queries of {users}"
        )
    if len(user_counts) > 1:
        users += " per period" if "period" in split_settings else " per split"
        users = f"a mean of {users}" if len(set(user_counts)) > 1 else users
    note = f"Over {users} with {describe_relevance(run)}"
    if not run.is_implicit and ranking.get("relevant") is None:
        note += ", which is the top quarter of the scale"
    is_merged = run.record.data.pair_count == run.record.data.event_count
    is_sequential = split_settings["kind"] in CHRONOLOGICAL_SPLIT_KINDS or (
        has_held_out_users(run) and not is_merged
    )
    if ranking.get("repeats") and not is_sequential:
        note += (
            ". No hit is a repeat under this split, so `repeats: true` only lowers the scores of "
            "models that list a user's own items"
        )
    if known_count := run.splits[0].known_user_count:
        note += (
            f". {known_count:,} test users are also in train, and continue their training events"
        )
    return f"{note}."
