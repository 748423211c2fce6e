"""Adapters from Cornac's three kinds of recommender to the Model and Ranker interfaces."""

import sys
from abc import abstractmethod
from contextlib import AbstractContextManager, suppress
from copy import replace
from typing import Any, ClassVar, override

import numpy as np
import scipy.sparse
from cornac.exception import ScoreException

from cfbench._arrays import Array, BoolArray, Float32Array, FloatArray, IndexArray, iter_chunks
from cfbench._runtime.parallel import partition_by_size, raise_if_cancelled, run_blocks_sequential
from cfbench.data.histories import Histories, Queries
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.data.sparse import group_rows
from cfbench.data.weights import transform_values
from cfbench.errors import InputError, ModelError
from cfbench.models.adapters import cornac_datasets, cornac_libraries
from cfbench.models.adapters.cornac_isolation import isolate_call
from cfbench.models.adapters.cornac_parameters import CornacParameters, get_constructor_defaults
from cfbench.models.adapters.cornac_profiles import Profile, is_defined_by_cornac
from cfbench.models.base import BaseRecommender, Model, Ranker
from cfbench.models.tags import Tags

_PAIRS_PER_BLOCK = 1000
_QUERIES_PER_BATCH = 256


class CornacAdapter(BaseRecommender[CornacParameters]):
    """Creates and fits a Cornac model. `cornac_engine` derives a class for each model.

    Attributes:
        algorithm_class: The Cornac class.
        profile: Its properties.
        has_values: Whether `Params` has the `values` field, which is not a constructor argument.
        algorithm: The fitted Cornac model.
        popularity: The scores of a user about whom the model has no information.
    """

    algorithm_class: ClassVar[Any]
    profile: ClassVar[Profile]
    has_values: ClassVar[bool]
    algorithm: Any
    popularity: Float32Array

    @classmethod
    @override
    def resolve_tags(cls, params: CornacParameters) -> Tags:
        backend = getattr(params, "backend", None)
        module_names = cornac_libraries.list_fit_imports(cls.algorithm_class, backend)
        return replace(cls.tags, fit_imports=module_names)

    def validate_setup(self) -> None:
        """Raise InputError if a library is missing, or the constructor rejects the parameters."""
        backend = getattr(self.params, "backend", None)
        cornac_libraries.import_libraries(self.algorithm_class, backend)
        try:
            with self._isolate_call():
                self._create_algorithm()
        except (Exception, SystemExit) as error:
            class_name, cause = self.algorithm_class.__name__, str(error) or type(error).__name__
            raise InputError(f"invalid arguments for {class_name}: {cause}") from error

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        estimate_memory = self.profile.estimate_memory
        return estimate_memory(n_users, n_items) if estimate_memory else 0

    @override
    def remarks(self) -> list[str]:
        return [self.profile.remark] if self.profile.remark else []

    @override
    def validate_ratings(self, ratings: Ratings) -> None:
        if self.profile.validate_fit:
            self.profile.validate_fit(self.params, ratings)

    @override
    def fit(self, ratings: Ratings) -> None:
        self.popularity = ratings.popularity
        with self._isolate_call():
            self.algorithm = self._create_algorithm()
            self.algorithm.callbacks = (*self.algorithm.callbacks, lambda *_: raise_if_cancelled())
            self.algorithm.fit(self._build_dataset(ratings))

    @abstractmethod
    def _build_dataset(self, ratings: Ratings) -> Any:
        """Return `ratings` as the kind of data set that the Cornac model is fitted on."""

    def _create_algorithm(self) -> Any:
        """Return an unfitted Cornac model: seeded, silent and single-threaded, where it can be."""
        defaults = get_constructor_defaults(self.algorithm_class)
        arguments = {
            **self.params.model_dump(),
            "name": self.algorithm_class.__name__,
            "seed": self.seed,
            "verbose": False,
            "num_threads": 1,
        }
        return self.algorithm_class(**{k: v for k, v in arguments.items() if k in defaults})

    def _isolate_call(self) -> AbstractContextManager[None]:
        # A user's class may import torch without declaring it.
        is_user_class = not is_defined_by_cornac(self.algorithm_class)
        may_use_torch = is_user_class and sys.modules.get("torch") is not None
        return isolate_call(self.seed, may_use_torch or "torch" in self.tags.fit_imports)

    def _to_item_scores(self, scores: Any, n_rows: int = 1) -> Array:
        """Return `scores` with a row per query, or raise ModelError if their number is wrong."""
        score_array, n_items = np.asarray(scores), len(self.popularity)
        if score_array.size != n_rows * n_items:
            raise ModelError(
                f"{self.algorithm_class.__name__} returned scores of shape {score_array.shape}; "
                f"expected {n_items} for each of {n_rows} queries"
            )
        return score_array.reshape(n_rows, n_items)

    def _replace_constant_rows(self, scores: Array) -> Array:
        """Overwrite each row that ranks no item above another with `popularity`."""
        scores[np.ptp(scores, axis=1) == 0] = self.popularity
        return scores


class CornacModel(CornacAdapter, Model[CornacParameters]):
    """Runs a `Recommender` that scores a user by index."""

    @override
    def _build_dataset(self, ratings: Ratings) -> Any:
        return cornac_datasets.build_dataset(ratings, self._transform_values(ratings), self.seed)

    def _transform_values(self, ratings: Ratings) -> FloatArray:
        """Return the matrix entries that Cornac gets: the ratings, or the confidences."""
        if not self.has_values:
            return ratings.values
        mode = self.params.values  # type: ignore[attr-defined]
        values = transform_values(ratings.values, mode, ratings.weight_unit)
        # Cornac's samplers loop forever in search of an item with a lower value than such an entry.
        if not (values > 0).all():
            raise ModelError(
                f"`values: {mode}` needs positive ratings, got a rating of "
                f"{ratings.values.min():g}; use `values: ones`"
            )
        return values

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        predictions = np.zeros(len(pairs))
        # Some models fail to score a single item, or transform its score: rankers for any user,
        # and BaselineOnly for an unknown one. Those pairs are looked up in the user's row.
        uses_rate = self._is_known(pairs.users) | (pairs.items < 0)
        uses_rate &= self.tags.gives_ratings
        predictions[uses_rate] = self._rate_pairs(pairs.select_rows(uses_rate))
        uses_row = ~uses_rate & (pairs.items >= 0)
        predictions[uses_row] = self._look_up_pairs(pairs.select_rows(uses_row))
        return predictions

    def _is_known(self, users: IndexArray) -> BoolArray:
        """Return a mask of the `users` about whom the model has any information."""
        return users >= 0

    def _rate_pairs(self, pairs: Pairs) -> FloatArray:
        """Return Cornac's unclipped `rate` of each pair whose user is known or item is unknown."""
        algorithm = self.algorithm
        predictions = np.full(len(pairs), algorithm.default_score(), float)
        is_rated = self._is_known(pairs.users)
        is_rated &= (pairs.items >= 0) | self.profile.validates_indices
        rows = np.flatnonzero(is_rated)
        # Cornac gives an unknown id an index after those of the known ones.
        items = np.where(pairs.items >= 0, pairs.items, algorithm.num_items)

        def rate_block(start: int, stop: int) -> None:
            block = rows[start:stop]
            predictions[block] = [
                np.asarray(algorithm.rate(user, item, clipping=False)).item()
                for user, item in zip(
                    pairs.users[block].tolist(), items[block].tolist(), strict=True
                )
            ]

        with self._isolate_call():
            run_blocks_sequential(partition_by_size(len(rows), _PAIRS_PER_BLOCK), rate_block)
        return predictions

    def _look_up_pairs(self, pairs: Pairs) -> FloatArray:
        """Return each pair's entry in the result of `score_users`. Its item must be known."""
        predictions = np.empty(len(pairs))
        users, user_rows = np.unique(pairs.users.clip(-1), return_inverse=True)
        starts, order = group_rows(user_rows, len(users))
        for batch in iter_chunks(len(users), _QUERIES_PER_BATCH):
            scores = self.score_users(users[batch], len(self.popularity))
            rows = order[starts[batch.start] : starts[batch.stop]]
            predictions[rows] = scores[user_rows[rows] - batch.start, pairs.items[rows]]
        return predictions

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        scores = np.empty((len(users), n_items))
        with self._isolate_call():
            for row, user in enumerate(np.where(self._is_known(users), users, -1).tolist()):
                scores[row] = self._score_user(user)
        return scores if self.tags.gives_ratings else self._replace_constant_rows(scores)

    def _score_user(self, user: int) -> Any:
        """Return the score of each item, or one number for all if Cornac cannot score `user`."""
        algorithm, profile = self.algorithm, self.profile
        if user < 0 and not profile.validates_indices:
            return algorithm.default_score()
        try:
            scores = profile.score_user(algorithm, user if user >= 0 else algorithm.num_users)
        except ScoreException:
            return algorithm.default_score()
        return self._to_item_scores(scores)[0]


class CornacFoldInModel(CornacModel):
    """Runs a `Recommender` whose scores are a function of the user's interaction vector."""

    # Whether each folded-in user has any event, or None for the training users, who all do.
    has_history: BoolArray | None = None

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        assert self.profile.fold_in
        entries = (self._transform_values(history), (history.users, history.items))
        matrix = scipy.sparse.csr_matrix(entries, shape=(history.n_users, train.n_items))
        has_history = history.user_counts > 0
        with self._isolate_call():
            algorithm = self.profile.fold_in(self.algorithm, matrix)
        return self.replaced(algorithm=algorithm, has_history=has_history)

    @override
    def _is_known(self, users: IndexArray) -> BoolArray:
        if self.has_history is None:
            return super()._is_known(users)
        return lookup(self.has_history, users) > 0


class _SequenceRanker(CornacAdapter, Ranker[CornacParameters]):
    """Runs a model that scores an ordered history."""

    uses_times = True
    forecasts = True
    least_score = -1.0  # No absolute score is below it: 0 is a score like any other.

    @override
    def validate_ratings(self, ratings: Ratings) -> None:
        if not ratings.is_ordered:
            raise ModelError(
                f"{self.algorithm_class.__name__} needs the order of the events, and the data has "
                "neither timestamps nor `layout: sequences`"
            )
        super().validate_ratings(ratings)

    @override
    def scores(self, queries: Queries) -> Array:
        scores = np.zeros((len(queries), len(self.popularity)))
        users = np.where(queries.users >= 0, queries.users, self.algorithm.num_users)
        nonempty_rows = np.flatnonzero(queries.histories.event_counts)
        with self._isolate_call():
            for batch in iter_chunks(len(nonempty_rows), _QUERIES_PER_BATCH):
                rows = nonempty_rows[batch]
                histories = queries.histories.select_users(rows)
                scores[rows] = self._score_histories(users[rows].tolist(), histories)
        return self._replace_constant_rows(scores)

    @abstractmethod
    def _score_histories(self, users: list[int], histories: Histories) -> Array:
        """Return a row of scores for each of `histories`, none of which is empty."""

    def _score_each(self, users: list[int], argument_name: str, histories: list[Any]) -> Array:
        """Call `score` once per user, with their history as the argument `argument_name`."""
        scores = np.zeros((len(users), len(self.popularity)))
        for row, (user, history) in enumerate(zip(users, histories, strict=True)):
            raise_if_cancelled()
            with suppress(ScoreException):
                raw_scores = self.algorithm.score(user, **{argument_name: history})
                scores[row] = self._to_item_scores(raw_scores)[0]
        return scores


class CornacNextItemRanker(_SequenceRanker):
    """Runs a `NextItemRecommender`."""

    @override
    def _build_dataset(self, ratings: Ratings) -> Any:
        return cornac_datasets.build_sequential_dataset(ratings, self.seed)

    @override
    def _score_histories(self, users: list[int], histories: Histories) -> Array:
        sequences = cornac_datasets.list_sequences(histories)
        # An inherited `score_batch` would bypass a subclass's `score`.
        owner = next(
            base
            for base in self.algorithm_class.__mro__
            if vars(base).keys() & {"score", "score_batch"}
        )
        if "score_batch" not in vars(owner):
            return self._score_each(users, "history_items", sequences)
        return self._to_item_scores(self.algorithm.score_batch(users, sequences), len(users))


class CornacNextBasketRanker(_SequenceRanker):
    """Runs a `NextBasketRecommender`."""

    @override
    def _build_dataset(self, ratings: Ratings) -> Any:
        return cornac_datasets.build_basket_dataset(ratings, self.seed)

    @override
    def _score_histories(self, users: list[int], histories: Histories) -> Array:
        return self._score_each(users, "history_baskets", cornac_datasets.list_baskets(histories))
