"""Selecting the members of `auto-rank`, and tuning their parameters on validation folds."""

from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from cfbench._runtime.parallel import parallel_map
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.time_range import find_end_time, find_start_time
from cfbench.metrics.ranking import compute_hits, compute_ndcg
from cfbench.models.auto_rank.candidates import Signal, transform_queries, uses_confidence_weights
from cfbench.models.auto_rank.confidence import ConfidenceScaler
from cfbench.models.base import Ranker
from cfbench.models.rankers.base import SECONDS_PER_DAY, RankerParameters
from cfbench.models.rankers.ease import Ease
from cfbench.models.rankers.graph_filter import GraphFilter
from cfbench.models.rankers.ials import Ials
from cfbench.models.rankers.markov import Markov
from cfbench.models.rankers.recurrent import Recurrent, RecurrentParameters
from cfbench.models.rankers.repeat import Repeat
from cfbench.models.rankers.rp3beta import Rp3Beta
from cfbench.models.rankers.softmax_mf import SoftmaxMf, SoftmaxMfParameters
from cfbench.models.rankers.trending import Trending
from cfbench.models.rankers.user_knn import UserKnn
from cfbench.models.scoring.factory import create_scorer
from cfbench.splitting.queries import RankingTestSet
from cfbench.splitting.split import Split
from cfbench.splitting.validation import Validation
from cfbench.tuning.bayesian_optimization import TrialParams, minimize_loss, propose_bayesian_trials
from cfbench.tuning.space import SearchSpace


class _WeightedPopular(Trending):
    """Popularity weighted by confidence: `trending` with no half-life by default."""

    Params = RankerParameters  # type: ignore[assignment]


MEMBER_CLASSES: dict[str, type[Ranker[Any]]] = {
    "popular": _WeightedPopular,
    "trending": Trending,
    "repeat": Repeat,
    "markov": Markov,
    "rp3beta": Rp3Beta,
    "user-knn": UserKnn,
    "ease": Ease,
    "graph-filter": GraphFilter,
    "ials": Ials,
    "softmax-mf": SoftmaxMf,
    "recurrent": Recurrent,
}
# The parameters that are selected on validation data, in addition to `half_life`.
TUNED_PARAM_NAMES = {
    "rp3beta": ("beta",),
    "ease": ("reg",),
    "graph-filter": ("n_factors", "popularity_power"),
    "ials": ("reg",),
    "recurrent": ("n_factors",),
}
SIMILARITY_FEATURE_MEMBERS = ("rp3beta", "softmax-mf")
_RECENCY_DECAY = 0.7  # The `Signal.decay` that emphasises the end of a history.

# Limits on the members' cost. A budget is a number of ratings, summed over all epochs.
_SMALL_DATA_RATINGS = 1.2e5
_LARGE_DATA_EVENTS = 3e6
_RECURRENT_BUDGET = 7e6
_RECURRENT_MAX_EPOCHS = 10
_SOFTMAX_BUDGET = 1e8
_SOFTMAX_COST_PER_USER = 25  # In ratings.
EASE_MAX_ITEMS = 5000
_EASE_MIN_ITEM_RATINGS = 5
_GRAPH_FILTER_RANKS = (16, 32, 64, 128, 256, 512)
_MIN_RATINGS_PER_FACTOR = 500
_MAX_ITEM_FACTOR_ENTRIES = 25e6

# Validation queries are sampled to cost about a budget of item scores, within (min, max) queries.
_RERANKING_SCORE_BUDGET = 9e8
_RERANKING_QUERY_BOUNDS = (5000, 30_000)
_TUNING_SCORE_BUDGET = 1e8
_TUNING_QUERY_BOUNDS = (1500, 6000)
_RATINGS_PER_SCORE = 25  # A query costs at least one item score per this many training ratings.
_MIN_TUNING_QUERIES = 300  # With fewer, no member is tuned.


def create_member(name: str, params: TrialParams, seed: int = 0) -> Ranker[Any]:
    """Return an unfitted model of the class `MEMBER_CLASSES[name]`."""
    return MEMBER_CLASSES[name](MEMBER_CLASSES[name].Params(**params), seed)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Training ratings, with their original values and as scaled confidences."""

    ratings: Ratings
    confidence_ratings: Ratings
    confidence_scaler: ConfidenceScaler
    seed: int

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, confidence_scaler: ConfidenceScaler, seed: int
    ) -> TrainingData:
        return cls(ratings, confidence_scaler.transform_ratings(ratings), confidence_scaler, seed)

    def fit_member(self, name: str, params: TrialParams) -> Ranker[Any]:
        """Return a new member, fitted on the confidences if `params` has `values: raw`."""
        model = create_member(name, params, self.seed)
        model.fit(self.confidence_ratings if uses_confidence_weights(model) else self.ratings)
        return model


@dataclass(frozen=True, eq=False)
class ValidationFold:
    """One validation split, with its held-out queries sampled.

    Attributes:
        train: The data that members are fitted on.
        reranking_set: The queries that the reranker is trained on.
        tuning_set: The subset of those queries that members are tuned on.
        horizon_days: The forecast horizon, or None unless the split is by timestamp.
    """

    train: TrainingData
    reranking_set: RankingTestSet
    tuning_set: RankingTestSet
    horizon_days: float | None

    @classmethod
    def from_split(
        cls, split: Split, confidence_scaler: ConfidenceScaler, seed: int
    ) -> ValidationFold:
        test_set = split.get_ranking_test_set()
        query_cost = max(split.train.n_items, len(split.train) / _RATINGS_PER_SCORE)

        def sample_queries(score_budget: float, bounds: tuple[int, int]) -> RankingTestSet:
            n_queries = int(np.clip(score_budget / query_cost, *bounds))
            return test_set.sample_queries(n_queries, seed)

        return cls(
            train=TrainingData.from_ratings(split.train, confidence_scaler, seed),
            reranking_set=sample_queries(_RERANKING_SCORE_BUDGET, _RERANKING_QUERY_BOUNDS),
            tuning_set=sample_queries(_TUNING_SCORE_BUDGET, _TUNING_QUERY_BOUNDS),
            horizon_days=_compute_horizon_days(split),
        )

    @property
    def n_reranking_queries(self) -> int:
        return len(self.reranking_set)


def _compute_horizon_days(split: Split) -> float | None:
    """Return the days from the end of the training rows to that of the test rows, if positive."""
    timestamps = split.dataset.timestamps
    if timestamps is None or not split.protocol.is_sequential or not len(split.event_rows.test):
        return None
    train_times, test_times = timestamps[split.event_rows.train], timestamps[split.event_rows.test]
    train_end = find_end_time(train_times)
    seconds = find_end_time(np.append(train_times, test_times)) - train_end
    # With a cutoff per user the two periods overlap, so use a tenth of the training period.
    if test_times.min() < train_end:
        seconds = (train_end - find_start_time(train_times)) / 10
    return seconds / SECONDS_PER_DAY if seconds > 0 else None


@dataclass(frozen=True)
class Member:
    """A model with fixed parameters, fitted on each validation fold.

    Attributes:
        name: A key of MEMBER_CLASSES.
        fold_models: The fitted model of each fold.
        decays: The `Signal.decay` of each of the member's score signals.
    """

    name: str
    fold_models: list[Ranker[Any]]
    decays: tuple[float, ...] = (1.0,)

    def build_signals(self, fold_index: int) -> list[Signal]:
        """Return a signal for each of `decays`, and a similarity feature if the model has one."""
        model = self.fold_models[fold_index]
        signals = [Signal(self.name, model, decay) for decay in self.decays]
        if self.name in SIMILARITY_FEATURE_MEMBERS:
            signals.append(Signal(self.name, model, is_similarity_feature=True))
        return signals


class MemberSelector:
    """Fits and tunes the members that suit the data, the cheapest first.

    An expensive member is fitted only if a cheap one of the same type has a competitive NDCG. The
    number of trials depends on the size of the data.
    """

    def __init__(
        self, folds: list[ValidationFold], validation: Validation, ratings: Ratings
    ) -> None:
        self.folds = folds
        self.ratings = ratings
        self.seed = folds[0].train.seed
        self.k = max(validation.ranking.k)
        self.is_temporal = validation.is_time_based
        self.allows_repeats = validation.ranking.repeats
        self.uses_order = validation.is_time_based and ratings.is_ordered
        self.n_events = len(ratings.histories.items)
        self.is_large = self.n_events > _LARGE_DATA_EVENTS
        self.n_factors = 128 if 128 * ratings.n_items <= _MAX_ITEM_FACTOR_ENTRIES / 3 else 64
        self.history_decays = (1.0, _RECENCY_DECAY) if self.uses_order else (1.0,)
        cumulative_queries = np.cumsum([len(f.tuning_set) for f in folds])
        self.can_tune = cumulative_queries[-1] >= _MIN_TUNING_QUERIES
        self.n_tuning_folds = int(cumulative_queries.searchsorted(_TUNING_QUERY_BOUNDS[0])) + 1
        # The best NDCG of each model on its own, summed over the tuning queries.
        self.best_ndcg_by_name: dict[str, float] = {}

    def iter_members(self) -> Iterator[Member]:
        """Fit and yield each member. The first is `popular`."""
        yield self._fit_member("popular", {"values": "raw"})
        for half_life in self._get_half_lives(1 / 32, 1 / 8, 1 / 2, 2, 8):
            yield self._fit_member("trending", {"values": "raw", "half_life": half_life})
        if self.allows_repeats and (self.uses_order or self.ratings.histories.may_have_duplicates):
            for decay in (1, 0.8, 0.3) if self.uses_order else (1,):
                yield self._fit_member("repeat", {"decay": decay})
            for half_life in self._get_half_lives(1, 4):
                yield self._fit_member("repeat", {"decay": 1, "half_life": half_life})

        # rp3beta is the cheapest item-to-item member, so it selects the half-life for the others.
        yield (rp3beta := self._fit_rp3beta())
        half_life = rp3beta.fold_models[0].params.half_life
        shared_params = {"values": "raw", "half_life": half_life}
        # One query of user-knn, or of graph-filter, can read all the ratings.
        if not self.is_large:
            yield self._fit_member("user-knn", shared_params)
        fit_methods: list[Callable[[TrialParams], Member | None]] = [self._fit_ease]
        fit_methods += [] if self.is_large else [self._fit_graph_filter, self._fit_ials]
        if self._is_competitive(["rp3beta", "user-knn"], min_ratio=0.5):
            fit_methods.insert(0, self._fit_softmax_mf)
        yield from filter(None, parallel_map(lambda fit: fit(shared_params), fit_methods))
        if self.uses_order:
            yield self._fit_member("markov", {"half_life": half_life}, decays=(1.0, 0.0))
            if self._is_competitive(["markov"], min_ratio=0.9):
                yield from self._fit_recurrent_members(half_life)

    def _get_half_lives(self, *multiples: float) -> list[float]:
        """Return `multiples` of the horizon to two significant digits, or [] if there is none."""
        horizon = self.folds[0].horizon_days
        return [float(f"{multiple * horizon:.2g}") for multiple in multiples] if horizon else []

    def _fit_rp3beta(self) -> Member:
        """Tune `half_life` if there is a forecast horizon, and otherwise `beta`."""
        params = {"values": "raw", "half_life": None, "alpha": 0.7, "beta": 0.2}
        space: SearchSpace = {"beta": (0.0, 0.2, 0.4, 0.6)}
        if half_lives := self._get_half_lives(16, 4, 1):
            space = {"half_life": (None, *half_lives)}
        return self._fit_member("rp3beta", params, space, budget=4e7, decays=self.history_decays)

    def _fit_graph_filter(self, _shared_params: TrialParams) -> Member:
        """Fit each fold once, at the highest rank, and tune the rank by truncating those fits."""
        max_rank = min(
            len(self.ratings) / _MIN_RATINGS_PER_FACTOR,
            _MAX_ITEM_FACTOR_ENTRIES / self.ratings.n_items,
        )
        ranks = tuple(r for r in _GRAPH_FILTER_RANKS if r <= max(max_rank, _GRAPH_FILTER_RANKS[0]))
        params = {"values": "raw", "n_factors": ranks[-1], "popularity_power": 0.0}
        models: Any = {f.train: f.train.fit_member("graph-filter", params) for f in self.folds}
        power = 0.0
        if self.can_tune:
            fold = self.folds[0]
            model = models[fold.train]
            test_set = replace(
                fold.tuning_set, query_source=self._build_tuning_queries(model, fold)
            )
            power = model.select_popularity_power(test_set, self.k)

        def set_rank(train: TrainingData, _name: str, trial_params: TrialParams) -> Any:
            return models[train].copy_with_params(trial_params["n_factors"], power)

        space: SearchSpace = {"n_factors": ranks}
        return self._fit_member(
            "graph-filter", params, space, budget=1e9, decays=self.history_decays, fit=set_rank
        )

    def _fit_softmax_mf(self, shared_params: TrialParams) -> Member:
        """Fit softmax-mf, untuned, for as many epochs as _SOFTMAX_BUDGET allows."""
        ratings = self.ratings
        n_epochs = _SOFTMAX_BUDGET // (len(ratings) + _SOFTMAX_COST_PER_USER * ratings.n_users)
        params = shared_params | {
            "n_factors": self.n_factors,
            "n_epochs": int(np.clip(n_epochs, 10, 40)),
            "temperature": round(SoftmaxMfParameters().resolve_temperature(ratings.n_items), 2),
        }
        if len(ratings) < _SMALL_DATA_RATINGS:  # Here the whole of auto-rank should take seconds.
            params |= {"n_factors": 64, "n_negatives": 256}
        return self._fit_member("softmax-mf", params, decays=self.history_decays)

    def _fit_ease(self, shared_params: TrialParams) -> Member | None:
        """Tune `reg` on the items with enough ratings, or return None if ease does not suit.

        It suits if there are some but fewer than EASE_MAX_ITEMS such items, or if that many hold
        90% of the ratings.
        """
        counts = np.sort(self.ratings.item_counts)[::-1][:EASE_MAX_ITEMS]
        counts = counts[counts >= _EASE_MIN_ITEM_RATINGS]
        if 0 < len(counts) < EASE_MAX_ITEMS or counts.sum() > 0.9 * len(self.ratings):
            target = "all" if self.ratings.is_implicit else "liked"
            params = {**shared_params, "target": target, "max_items": len(counts), "reg": 300.0}
            return self._fit_member("ease", params, {"reg": (100.0, 300.0, 1000.0)}, budget=2e6)
        return None

    def _fit_ials(self, shared_params: TrialParams) -> Member:
        params = {**shared_params, "alpha": 6, "n_epochs": 8, "reg": 40.0}
        return self._fit_member("ials", params, {"reg": (10.0, 20.0, 40.0, 80.0)}, budget=1e6)

    def _fit_recurrent_members(self, half_life: float | None) -> list[Member]:
        """Fit two architectures in parallel (one on large data), since the pair beats either."""
        max_baskets = RecurrentParameters().max_baskets
        epoch_cost = int(self.ratings.user_counts.clip(max=max_baskets).sum())
        # The validation fits only determine reranker weights, so they share half of the budget.
        n_epochs, n_final_epochs = (
            int(np.clip(_RECURRENT_BUDGET // (epoch_cost * divisor), 1, _RECURRENT_MAX_EPOCHS))
            for divisor in (2 * len(self.folds), 1)
        )
        shared_params = {"half_life": half_life, "learning_rate": 0.006, "n_epochs": n_epochs}
        architectures = [
            {"temperature": 0.08, "n_factors": self.n_factors},
            {"temperature": 0.07, "n_factors": 96, "n_hidden": 256, "dropout": 0.3},
        ]

        def fit_architecture(architecture: TrialParams) -> Member:
            params = shared_params | architecture
            # The refit reads its parameters from these models.
            final_params = RecurrentParameters(**params | {"n_epochs": n_final_epochs})
            models = self._fit_member("recurrent", params).fold_models
            return Member("recurrent", [model.replaced(params=final_params) for model in models])

        return parallel_map(fit_architecture, architectures[:1] if self.is_large else architectures)

    def _is_competitive(self, names: list[str], min_ratio: float) -> bool:
        """Return whether any of `names` exceeds `min_ratio` times the best NDCG so far."""
        ndcg = max(self.best_ndcg_by_name.get(name, 0) for name in names)
        return self.can_tune and ndcg > min_ratio * max(self.best_ndcg_by_name.values())

    def _fit_member(
        self,
        name: str,
        params: TrialParams,
        space: SearchSpace | None = None,
        budget: float = 0,
        decays: tuple[float, ...] = (1.0,),
        fit: Callable[[TrainingData, str, TrialParams], Ranker[Any]] = TrainingData.fit_member,
    ) -> Member:
        """Tune a model on the tuning folds, record its NDCG, and fit it on the remaining folds.

        Args:
            name: A key of MEMBER_CLASSES.
            params: The parameters, including initial values for those in `space`.
            space: The values to search, or None to use `params` unchanged.
            budget: The total number of events that the trials may be fitted on.
            decays: As in `Member`.
            fit: Returns a fitted model, given a fold's training data, `name` and parameters.
        """
        tuning_folds = self.folds[: self.n_tuning_folds]
        best_models: list[Ranker[Any]] = []
        best_ndcg = -1.0

        def compute_loss(trial_params: TrialParams) -> float:
            nonlocal best_models, best_ndcg, params
            models = [fit(fold.train, name, params | trial_params) for fold in tuning_folds]
            fold_ndcgs = map(self._compute_total_ndcg, models, tuning_folds, strict=True)
            ndcg = sum(fold_ndcgs) if self.can_tune else 0
            if ndcg > best_ndcg:
                best_models, best_ndcg, params = models, ndcg, params | trial_params
            return -ndcg

        n_trials = min(4, int(budget // (self.n_events * len(tuning_folds))))
        if space and self.can_tune and n_trials > 1:
            minimize_loss(propose_bayesian_trials(space, params, self.seed, n_trials), compute_loss)
        else:
            compute_loss({})
        other_models = [fit(fold.train, name, params) for fold in self.folds[len(tuning_folds) :]]
        self.best_ndcg_by_name[name] = max(best_ndcg, self.best_ndcg_by_name.get(name, 0))
        return Member(name, best_models + other_models, decays)

    def _build_tuning_queries(self, model: Ranker[Any], fold: ValidationFold) -> Queries:
        """Return the queries of `fold.tuning_set`, transformed for `model`."""
        scaler = fold.train.confidence_scaler if uses_confidence_weights(model) else None
        return transform_queries(fold.tuning_set.queries, scaler, self.is_temporal)

    def _compute_total_ndcg(self, model: Ranker[Any], fold: ValidationFold) -> float:
        """Return the NDCG@k of `model`, summed over `fold.tuning_set`."""
        scorer = create_scorer(model, fold.tuning_set.train)
        top_items = scorer.recommend(self._build_tuning_queries(model, fold), self.k).item_indices
        return float(compute_ndcg(compute_hits(fold.tuning_set, top_items, self.k)).sum())
