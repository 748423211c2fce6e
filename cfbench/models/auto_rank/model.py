"""The `auto-rank` estimator: fitting its two stages, scoring queries, and saving its state."""

import operator
from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any, override

import numpy as np

from cfbench._arrays import Array, Float32Array, IndexArray, iter_chunks
from cfbench._compute.simd import compute_padded_width
from cfbench._runtime.parallel import begin_stage, parallel_map, track_progress
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.metrics.ranking import compute_hits
from cfbench.models.auto_rank.candidates import (
    CONTEXT_FEATURE_NAMES,
    N_ITEM_STATISTICS,
    TEMPORAL_FEATURE_INDICES,
    CandidateGenerator,
    Candidates,
    Signal,
    compute_dense_scores,
    compute_item_statistics,
)
from cfbench.models.auto_rank.confidence import ConfidenceScaler
from cfbench.models.auto_rank.model_selection import (
    EASE_MAX_ITEMS,
    MEMBER_CLASSES,
    SIMILARITY_FEATURE_MEMBERS,
    TUNED_PARAM_NAMES,
    MemberSelector,
    TrainingData,
    ValidationFold,
    create_member,
)
from cfbench.models.auto_rank.reranker import (
    Reranker,
    RerankerSelection,
    TrainingExamples,
    select_reranker,
)
from cfbench.models.base import Parameters, Ranker, get_substate, nest_states
from cfbench.models.rankers.base import validate_attribute_shape
from cfbench.models.rankers.ease import Ease
from cfbench.models.rankers.item_knn import compute_item_cosines
from cfbench.models.tags import Tags

_MIN_VALIDATION_QUERIES = 30  # The reranker needs this many with a hit among their candidates.
_CANDIDATES_PER_RANK = 4  # The number of candidates is this times the largest k, within bounds.
_MIN_CANDIDATES = 128
_MAX_CANDIDATES = 400
# A temporal split is validated on several periods, unless there are too many ratings.
_N_VALIDATION_PERIODS = 3
_MAX_RATINGS_FOR_PERIODS = 2_000_000
# The name, parameters and weight of each member, if the validation set is too small.
_FALLBACK_MEMBERS: list[tuple[str, dict[str, Any], float]] = [
    ("popular", {"values": "raw"}, 0.1),
    ("rp3beta", {"values": "raw", "alpha": 0.7, "beta": 0.2}, 1.0),
]
_REPEAT_FALLBACK_MEMBERS = [*_FALLBACK_MEMBERS, ("repeat", {"decay": 0.95}, 1.0)]
# The fields of CandidateGenerator that are saved under their own names.
_GENERATOR_STATE_NAMES = ("item_statistics", "is_temporal", "allows_repeats", "n_candidates")


class AutoRank(Ranker[Parameters]):
    """Other rankers generate candidates, and a reranker trained on validation data orders them.

    It tunes its members, drops those that give no gain, and uses time and order only under a split
    by time. The reranker is a linear blend or a small network, whichever has the higher NDCG on
    held-out users. Higher ratings, or more plays, have more weight. A user with no history gets
    popular, highly rated items. It has no parameters.
    """

    tags = Tags(uses_times=True, is_blend=True, scores_per_block=2_000_000)
    candidate_generator: CandidateGenerator
    reranker: Reranker | None  # If None, the signals are summed with `fallback_weights`.
    fallback_weights: Array
    _remarks: Sequence[str] = ()

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        ease_bytes = 20 * min(n_items, EASE_MAX_ITEMS) ** 2
        return ease_bytes + 40_000 * min(n_users, 30_000) + 12_000 * n_items + 200 * n_ratings

    @override
    def remarks(self) -> list[str]:
        return list(self._remarks)

    @override
    def fit(self, ratings: Ratings) -> None:
        begin_stage("stage 1 of 4: trying members", is_composite=True)
        scaler = ConfidenceScaler.from_ratings(ratings)
        evaluated, selection = self._select_on_validation(ratings, scaler)
        evaluated_names = {signal.name for signal in evaluated}
        if selection:
            signals = [evaluated[index] for index in selection.signal_indices]
            # Unfitted copies release the memory of the validation fits, which the refit needs.
            signals = [
                s._replace(model=create_member(s.name, dict(s.model.params))) for s in signals
            ]
            self.reranker = selection.reranker
            self.fallback_weights = np.zeros(0)
        else:
            allows_repeats = self.validation.ranking.repeats
            fallback = _REPEAT_FALLBACK_MEMBERS if allows_repeats else _FALLBACK_MEMBERS
            signals = [Signal(name, create_member(name, params)) for name, params, _ in fallback]
            self.reranker = None
            self.fallback_weights = np.array([weight for *_, weight in fallback])
        # Signals of one member share a fit. The slowest members are last, so reverse the order.
        member_keys = [(signal.name, tuple(signal.model.params)) for signal in signals]
        distinct_keys = list(dict.fromkeys(reversed(member_keys)))
        del evaluated
        begin_stage("stage 4 of 4: refitting members", is_composite=True)
        train = TrainingData.from_ratings(ratings, scaler, self.seed)
        models = parallel_map(lambda key: train.fit_member(key[0], dict(key[1])), distinct_keys)
        signals = [
            signal._replace(model=models[distinct_keys.index(key)])
            for signal, key in zip(signals, member_keys, strict=True)
        ]
        self._set_generator(self._build_generator(signals, train))
        self._remarks = _describe_selection(signals, evaluated_names, selection)

    def _set_generator(self, generator: CandidateGenerator) -> None:
        """Set `candidate_generator`, and the `uses_times` tag that follows from its signals."""
        self.candidate_generator = generator
        self.tags = replace(self.tags, uses_times=any(s.uses_times for s in generator.signals))

    def _build_generator(
        self, signals: Sequence[Signal], train: TrainingData
    ) -> CandidateGenerator:
        """Return a candidate generator for `signals`, whose models were fitted on `train`."""
        is_temporal, ranking = self.validation.is_time_based, self.validation.ranking
        n = np.clip(_CANDIDATES_PER_RANK * max(ranking.k), _MIN_CANDIDATES, _MAX_CANDIDATES)
        return CandidateGenerator(
            signals=signals,
            item_statistics=compute_item_statistics(train.ratings, is_temporal),
            confidence_scaler=train.confidence_scaler,
            is_temporal=is_temporal,
            allows_repeats=ranking.repeats,
            n_candidates=int(n),
        )

    def _select_on_validation(
        self, ratings: Ratings, scaler: ConfidenceScaler
    ) -> tuple[list[Signal], RerankerSelection | None]:
        """Tune the members and train the reranker, on validation splits of `ratings`.

        Returns:
            All the signals that were evaluated, and the reranker with the indices of those that it
            uses. If there are too few validation queries, an empty list and None.
        """
        # One period may differ from the next, however many users it has.
        is_small = len(ratings) < _MAX_RATINGS_FOR_PERIODS
        uses_periods = self.validation.split_kind == "temporal" and is_small
        splits = self.validation.splits(_N_VALIDATION_PERIODS if uses_periods else None)
        folds = [ValidationFold.from_split(split, scaler, self.seed) for split in splits]
        folds = [fold for fold in folds if fold.n_reranking_queries]
        if sum(fold.n_reranking_queries for fold in folds) < _MIN_VALIDATION_QUERIES:
            return [], None
        members = list(MemberSelector(folds, self.validation, ratings).iter_members())
        signals_by_fold = [
            [signal for member in members for signal in member.build_signals(fold_index)]
            for fold_index in range(len(folds))
        ]

        begin_stage("stage 2 of 4: scoring candidates", is_composite=True)
        # The examples of all folds are concatenated, so they need the same number of candidates.
        min_n_items = min(fold.train.ratings.n_items for fold in folds)
        chunks = []
        for index in track_progress(len(folds)):
            generator = self._build_generator(signals_by_fold[index], folds[index].train)
            generator = replace(generator, n_candidates=min(generator.n_candidates, min_n_items))
            chunks += self._build_examples(generator, folds[index])
        examples = TrainingExamples.concatenate(chunks)
        signals = signals_by_fold[0]
        del chunks, folds, members, signals_by_fold
        if len(examples.dataset_user_indices) < _MIN_VALIDATION_QUERIES:
            return [], None

        def get_removable_signals(retained: list[int]) -> list[int]:
            """Return `retained` without popularity, and without the last item-to-item member."""
            item_to_item = [i for i in retained if signals[i].model.tags.finds_similar]
            item_to_item = [i for i in item_to_item if not signals[i].is_similarity_feature]
            return [i for i in retained[1:] if item_to_item != [i]]

        def get_unused_features(retained: list[int]) -> list[int]:
            """Return the temporal context features, unless a retained signal uses times."""
            return [] if any(signals[i].uses_times for i in retained) else TEMPORAL_FEATURE_INDICES

        begin_stage("stage 3 of 4: training the reranker", is_composite=True)
        k = max(self.validation.ranking.k)
        return signals, select_reranker(
            examples, k, self.seed, get_removable_signals, get_unused_features
        )

    def _build_examples(
        self, generator: CandidateGenerator, fold: ValidationFold
    ) -> list[TrainingExamples]:
        """Return, in chunks, the queries of `fold` that have a hit among their candidates."""

        def build_chunk(rows: slice) -> TrainingExamples:
            test_set = fold.reranking_set.select_rows(np.r_[rows].astype(np.int32))
            candidates, _ = generator.generate_candidates(test_set.queries)
            hits = compute_hits(test_set, candidates.items, candidates.items.shape[1])
            has_hit = hits.hit_mask.any(axis=1)
            return TrainingExamples(
                Candidates._make(array[has_hit] for array in candidates),
                hits.hit_mask[has_hit],
                hits.n_relevant[has_hit],
                test_set.dataset_user_indices[has_hit],
            )

        chunk_size = min(self.tags.scores_per_block // fold.train.ratings.n_items + 1, 500)
        return parallel_map(build_chunk, iter_chunks(fold.n_reranking_queries, chunk_size))

    @override
    def scores(self, queries: Queries) -> Float32Array:
        generator = self.candidate_generator
        if self.reranker is None:
            models = (signal.model for signal in generator.signals)
            signal_queries = generator.build_signal_queries(queries)
            by_signal = list(map(compute_dense_scores, models, signal_queries, strict=True))
            total = sum(map(operator.mul, self.fallback_weights.tolist(), by_signal, strict=True))
            return np.where((queries.histories.event_counts > 0)[:, None], total, by_signal[0])
        candidates, scores = generator.generate_candidates(queries)
        # Votes are at most 1, so 1 + softplus ranks the candidates above all other items.
        reranked = 1 + np.logaddexp(0, self.reranker.score_candidates(candidates))
        rows, columns = np.nonzero(candidates.items >= 0)
        scores[rows, candidates.items[rows, columns]] = reranked[rows, columns]
        return scores

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        """Return item-knn's similarities, since the members and reranker favour popular items."""
        return compute_item_cosines(items, train)

    @override
    def get_state(self) -> dict[str, Any]:
        generator = self.candidate_generator
        signals = generator.signals
        members = list(dict.fromkeys((signal.name, signal.model) for signal in signals))
        state = {name: getattr(generator, name) for name in _GENERATOR_STATE_NAMES}
        state |= generator.confidence_scaler._asdict() | {
            "member_names": " ".join(name for name, _ in members),
            "member_indices": np.array([members.index((s.name, s.model)) for s in signals]),
            "decays": np.array([s.decay for s in signals]),
            "is_similarity_feature": np.array([s.is_similarity_feature for s in signals]),
            "fallback_weights": self.fallback_weights,
        }
        for index, (_, model) in enumerate(members):
            substates = {f"{index}": model.get_state(), f"{index}-params": dict(model.params)}
            state |= nest_states(**substates)
        return state | nest_states(reranker=self.reranker._asdict() if self.reranker else {})

    @override
    def set_state(self, state: Mapping[str, Any], n_users: int, n_items: int) -> None:
        members = []
        for index, name in enumerate(state["member_names"].split()):
            model = create_member(name, get_substate(state, f"{index}-params"))
            model.set_state(get_substate(state, f"{index}"), n_users, n_items)
            members.append((name, model))
        signal_keys = ("member_indices", "decays", "is_similarity_feature")
        signal_rows = zip(*(state[key].tolist() for key in signal_keys), strict=True)
        signals = [Signal(*members[index], *options) for index, *options in signal_rows]
        scaler = ConfidenceScaler(state["quantiles"], state["confidences"])
        fields = {name: state[name] for name in _GENERATOR_STATE_NAMES}
        self._set_generator(CandidateGenerator(signals, confidence_scaler=scaler, **fields))
        self.fallback_weights = state["fallback_weights"]
        reranker_state = get_substate(state, "reranker")
        self.reranker = Reranker(**reranker_state) if reranker_state else None
        self.validate_state(n_users, n_items)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        generator = self.candidate_generator
        n_signals = len(generator.signals)
        if self.reranker is None:
            validate_attribute_shape(self, "fallback_weights", n_signals=n_signals)
            return
        n_hidden = len(self.reranker.output_weights)
        width = compute_padded_width(2 * n_signals + len(CONTEXT_FEATURE_NAMES) + 1)
        validate_attribute_shape(self.reranker, "feature_scales", n_signals=n_signals)
        validate_attribute_shape(
            self.reranker, "hidden_weights", n_hidden=n_hidden, n_columns=width
        )
        validate_attribute_shape(self.reranker, "output_weights", n_hidden=n_hidden)
        validate_attribute_shape(
            generator, "item_statistics", n_items=n_items, n_columns=N_ITEM_STATISTICS
        )
        if not generator.n_candidates > 0:
            raise ValueError(f"n_candidates must be >= 1, got {generator.n_candidates}")
        for signal in generator.signals:
            if signal.is_similarity_feature and signal.name not in SIMILARITY_FEATURE_MEMBERS:
                raise ValueError(f"is_similarity_feature is not supported for {signal.name}")


def _describe_selection(
    signals: Sequence[Signal], evaluated_names: set[str], selection: RerankerSelection | None
) -> list[str]:
    """Return remarks on the selected members, the dropped ones, and ease's item limit."""
    names = list(dict.fromkeys(signal.name for signal in signals))
    if selection is None:
        return [
            "The validation set is too small to select members, "
            f"so the score is a fixed weighted sum of {', '.join(names)}."
        ]
    labels = []
    for name in names:
        member_params = [signal.model.params for signal in signals if signal.name == name]
        settings = [
            f"{key} {' and '.join(f'{value:g}' for value in values)}"
            for key in ("half_life", *TUNED_PARAM_NAMES.get(name, ()))
            if (values := sorted({getattr(params, key) for params in member_params} - {None}))
        ]
        labels.append(f"{name} ({', '.join(settings)})" if settings else name)
    reranker_type = "a small network" if selection.is_network else "a linear blend"
    remarks = [f"It orders candidates by {reranker_type} of {', '.join(labels)}."]
    dropped = [name for name in MEMBER_CLASSES if name in evaluated_names and name not in names]
    if dropped:
        remarks.append(f"It dropped {', '.join(dropped)}, for no gain on validation.")
    for ease in {signal.model for signal in signals if isinstance(signal.model, Ease)}:
        if len(ease.retained_items) < ease.n_items:
            counts = f"{len(ease.retained_items):,} most rated of {ease.n_items:,}"
            remarks.append(f"The ease member keeps the {counts} items; the others score the rest.")
    return remarks
