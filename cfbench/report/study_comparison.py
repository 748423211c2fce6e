"""The 2017 study's published scores on Champaign, and whether a run's scores agree with them.

Source: 07_results.md in github.com/xuwd11/Recommender_Systems. It has no row for nmf-biased.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cfbench._formatting.tables import Cell, Table, make_number_cell
from cfbench._formatting.text import join_names
from cfbench.report.model_result import ModelResult, format_footnote
from cfbench.results.reader import RunDirectory

STUDY_URL = "github.com/xuwd11/Recommender_Systems"
# The `DataRecord.hash` of the study's ratings, in its row order.
STUDY_RATINGS_HASH = "eb31d828539359c0ac7cfed811f2dc4ba7ae4388ae84508d0b0c23dd14bfdf32"
_STUDY_SPLIT = {"kind": "random", "train": 0.6, "cv": 0.16, "test": 0.24}
_STUDY_SEED = 0  # With `_STUDY_SPLIT`, it gives the study's train, cv and test rows.
EXACT_MATCH_LABEL, MISMATCH_LABEL = "to 4 decimals", "no"
_CLIPPING_NOTE = (
    "Clipping moves a prediction outside the rating scale to its nearest end. The study left its "
    "own four models unclipped (`clip: false`), and clipped the others."
)


class PublishedScores(NamedTuple):
    """One model's test scores in the study.

    Attributes:
        rmse_tolerance: The largest difference in RMSE that counts as agreement. For a randomised
            model, it covers the spread over seeds.
        is_clipped: Whether the study clipped the model's predictions to the rating scale.
    """

    rmse: float
    r2: float
    rmse_tolerance: float = 0.0002
    is_clipped: bool = True


PUBLISHED_SCORES = {
    "mode": PublishedScores(2.0258, -0.9500),
    "normal": PublishedScores(1.8821, -0.6833, 0.06),
    "baseline-mean": PublishedScores(1.4648, -0.0195, is_clipped=False),
    "baseline-regression": PublishedScores(1.3032, 0.1930, is_clipped=False),
    "baseline-als": PublishedScores(1.3200, 0.1721),
    "svd-als1": PublishedScores(1.3064, 0.1891, 0.003, is_clipped=False),
    "svd-als2": PublishedScores(1.3092, 0.1855, 0.003, is_clipped=False),
    "svd-sgd": PublishedScores(1.3173, 0.1754, 0.006),
    "svdpp": PublishedScores(1.3220, 0.1695, 0.01),
    "nmf": PublishedScores(1.5226, -0.1016, 0.015),
    "knn-basic": PublishedScores(1.4642, -0.0187),
    "knn-means": PublishedScores(1.5310, -0.1138),
    "knn-baseline": PublishedScores(1.3718, 0.1058),
    "slope-one": PublishedScores(1.5546, -0.1484),
    "co-clustering": PublishedScores(1.4792, -0.0398, 0.02),
    "ensemble-weighted": PublishedScores(1.3071, 0.1882, 0.004),
    "ensemble-ridge": PublishedScores(1.3026, 0.1937, 0.004),
    "ensemble-forest": PublishedScores(1.3048, 0.1910, 0.004),
}
# The models that pass an ensemble's `min_r2` on the study's cv rows.
_STUDY_MEMBERS = {
    "baseline-als", "baseline-regression", "knn-baseline", "svd-als1", "svd-als2", "svd-sgd",
    "svdpp",
}  # fmt: skip


def _match_published_scores(
    model_results: Sequence[ModelResult],
) -> dict[ModelResult, PublishedScores]:
    """Map each result of a published model on the study's data and split to its published scores.

    The order is by published RMSE, with ensembles last.
    """
    matches = {
        result: PUBLISHED_SCORES[result.model_record.name]
        for result in model_results
        if result.model_record.name in PUBLISHED_SCORES and _has_study_setup(result.run)
    }
    return dict(sorted(matches.items(), key=lambda pair: (pair[0].is_ensemble, pair[1].rmse)))


def _has_study_setup(run: RunDirectory) -> bool:
    """Return whether `run` has the study's ratings, scale and split, and includes its seed."""
    data, experiment = run.record.data, run.experiment
    has_scale = data.scale in (None, (1, 5)) and not run.is_implicit
    has_split = experiment["split"] == _STUDY_SPLIT and _STUDY_SEED in experiment["seed"]
    return has_scale and has_split and data.hash == STUDY_RATINGS_HASH


def _get_study_seed_score(result: ModelResult, metric: str) -> float:
    return result.run.get_score(result.label, metric, seed=_STUDY_SEED).mean


def _describe_deviation(run: RunDirectory, label: str) -> str:
    """Say how a published model's settings differ from the study's, or return "" if they do not."""
    model = run.models[label]
    [entry] = (e for e in run.experiment["models"] if e.get("label", e["name"]) == label)
    if model.tune or entry.get("params", {}).keys() - {"solver"}:
        return "tuned" if model.tune else "own parameters"
    if model.clip != PUBLISHED_SCORES[model.name].is_clipped:
        return "clipped" if model.clip else "unclipped"
    if model.is_ensemble:
        [members] = (fit.weights for fit in model.fits if fit.seed == _STUDY_SEED)
        names = sorted(run.models[member].name for member in members)
        if names != sorted(_STUDY_MEMBERS) or any(_describe_deviation(run, m) for m in members):
            return "other members"
    return ""


def _describe_agreement(result: ModelResult, published: PublishedScores) -> str:
    """Say how closely the test RMSE matches `published`. On equal rows, it also determines R²."""
    if deviation := _describe_deviation(result.run, result.label):
        return f"not compared: {deviation}"
    if round(rmse := _get_study_seed_score(result, "rmse"), 4) == published.rmse:
        return EXACT_MATCH_LABEL
    is_close = abs(rmse - published.rmse) <= published.rmse_tolerance
    return f"within {published.rmse_tolerance:g}" if is_close else MISMATCH_LABEL


def build_study_table(dataset_name: str, model_results: Sequence[ModelResult]) -> Table:
    """Tabulate our scores and the published ones. It has no rows on other data or splits."""
    matches = _match_published_scores(model_results)
    rows = [
        [
            Cell(result.marked_name),
            *map(make_number_cell, [_get_study_seed_score(result, "rmse"), published.rmse]),
            *map(make_number_cell, [_get_study_seed_score(result, "r2"), published.r2]),
            Cell(_describe_agreement(result, published)),
        ]
        for result, published in matches.items()
    ]
    notes = [describe_study_agreement(model_results)]
    if any(_describe_deviation(result.run, result.label).endswith("clipped") for result in matches):
        notes.append(_CLIPPING_NOTE)
    return Table(
        f"{dataset_name}: test scores beside those of the 2017 study ({STUDY_URL})",
        ["model", "our RMSE", "published", "our R²", "published", "RMSE agrees"],
        rows,
        format_footnote(notes, matches),
    )


def describe_study_agreement(model_results: Sequence[ModelResult]) -> str:
    """Count the models that match the published RMSE. Return "" if none is comparable."""
    agreements = {
        result.display_name: _describe_agreement(result, published)
        for result, published in _match_published_scores(model_results).items()
        if not _describe_deviation(result.run, result.label)
    }
    if not agreements:
        return ""
    mismatches = [name for name, agreement in agreements.items() if agreement == MISMATCH_LABEL]
    match_count = len(agreements) - len(mismatches)
    exact_count = list(agreements.values()).count(EXACT_MATCH_LABEL)
    text = (
        f"{match_count} of {len(agreements)} models agree with the published RMSE, {exact_count} "
        f"to four decimals and {match_count - exact_count} within their spread over seeds."
    )
    if any(len(result.run.experiment["seed"]) > 1 for result in model_results):
        text += f" Only seed {_STUDY_SEED} is compared, since it gives the study's split."
    return f"{text} It differs for {join_names(mismatches)}." if mismatches else text
