"""Base classes of pairwise models, rankers and ensembles, and of their parameters."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, FloatArray, IndexArray
from cfbench.config.base import Settings
from cfbench.data.histories import Queries
from cfbench.data.interactions import Pairs, Ratings
from cfbench.models.tags import Tags
from cfbench.retrieval.inner_product_index import InnerProductIndex
from cfbench.splitting.validation import Validation

# Attributes that cfbench sets on a model, which are never part of its saved state.
_RESERVED_ATTRIBUTES = ("params", "seed", "tags", "validation")


class UnsupportedError(Exception):
    """A model does not implement an optional method. The message completes "MODEL cannot ..."."""


class Parameters(Settings):
    """Base class of a model's parameters: a frozen pydantic model that rejects unknown keys.

    Declare each parameter as a typed field. `cfbench models NAME` shows its default and its
    `description`. A field whose type is another `Parameters` class is a nested group, whose
    parameters have dotted names such as `sim_options.name`.
    """

    @classmethod
    def iter_field_descriptions(cls, prefix: str = "") -> Iterator[tuple[str, object, str]]:
        """Yield each parameter's dotted name (after `prefix`), default and description."""
        for name, field in cls.model_fields.items():
            default = (
                "required" if field.is_required() else field.get_default(call_default_factory=True)
            )
            if isinstance(default, Parameters):
                yield from default.iter_field_descriptions(f"{prefix}{name}.")
            else:
                yield prefix + name, default, field.description or ""


def nest_states(**states: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the states of a model's components into one, with keys of the form `component/name`."""
    return {
        f"{component}/{name}": value
        for component, state in states.items()
        for name, value in state.items()
    }


def get_substate(state: Mapping[str, Any], component_name: str) -> dict[str, Any]:
    """Return the state that `nest_states` stored under `component_name`."""
    prefix = f"{component_name}/"
    return {
        name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)
    }


class Estimator[P: Parameters]:
    """The parameters, tags and saved state that models and ensembles have in common.

    `cfbench models` shows a subclass's docstring, so it should state the formula.

    Args:
        params: An instance of `Params`, or None for the defaults.
        seed: The seed of every random number that the model draws.

    Attributes:
        Params: The class of the parameters. A subclass that has parameters sets it.
        params: The validated parameters.
        seed: The random seed.
        tags: The model's capabilities. See `Tags` for the ways to declare them.
        state_names: The attributes that a model file stores, under these names. None stores every
            instance attribute except `params`, `seed`, `tags` and `validation`.
    """

    Params: ClassVar[type[Parameters]] = Parameters
    tags = Tags()
    state_names: ClassVar[tuple[str, ...] | None] = None

    @override
    def __init_subclass__(cls, **options: Any) -> None:
        """Merge tag attributes, and the tags that overridden methods imply, into `cls.tags`."""
        super().__init_subclass__(**options)
        # A tag that this class passes to Tags(...) overrides an inherited attribute of that name.
        for name in getattr(vars(cls).get("tags"), "_explicit_names", ()):
            if hasattr(cls, name) and name not in vars(cls):
                setattr(cls, name, getattr(cls.tags, name))
        tag_names = (field.name for field in dataclasses.fields(Tags))
        overrides = {name: getattr(cls, name) for name in tag_names if hasattr(cls, name)}
        if cls.__module__ != __name__ and issubclass(cls, BaseRecommender):
            overrides["finds_similar"] = cls.similarities is not BaseRecommender.similarities
            # Calling fit_epochs directly would bypass an overridden `fit`.
            overrides["fits_by_epoch"] = cls.fit is IterativeFitMixin.fit
            if issubclass(cls, Model):
                overrides["takes_history"] = cls.with_history is not Model.with_history
        cls.tags = dataclasses.replace(cls.tags, **overrides)

    def __init__(self, params: P | None = None, seed: int = 0) -> None:
        self.params: P = self.Params() if params is None else params  # type: ignore[assignment]
        self.seed = seed
        self.tags = self.resolve_tags(self.params)

    @classmethod
    def resolve_tags(cls, params: P) -> Tags:
        """Return the tags of a model with `params`. Override it if a tag depends on a parameter."""
        return cls.tags

    def remarks(self) -> list[str]:
        """Return sentences about the last fit, which are shown with the model's results."""
        return []

    def replaced(self, **attributes: Any) -> Self:
        """Return a shallow copy with `attributes` set. All other attributes are shared."""
        model_copy = copy.copy(self)
        vars(model_copy).update(attributes)
        return model_copy

    def get_state(self) -> dict[str, Any]:
        """Return the fitted state to save, by attribute name.

        The values must be numpy arrays, scipy sparse matrices, `CsrMatrix`, numbers or strings.
        """
        names = vars(self) if self.state_names is None else self.state_names
        return {name: getattr(self, name) for name in names if name not in _RESERVED_ATTRIBUTES}

    def set_state(self, state: Mapping[str, Any], n_users: int, n_items: int) -> None:
        """Restore the fitted state from a model file.

        Args:
            state: What `get_state` returned when the model was saved.
            n_users: The number of training users.
            n_items: The number of training items.

        Raises:
            ValueError: If the keys of `state` differ from `state_names`, if a key names a method or
                a reserved attribute, or if `validate_state` rejects the values.
        """
        if self.state_names is not None and set(state) != set(self.state_names):
            raise ValueError(f"its state keys do not match {type(self).__name__}.state_names")
        for name in state:
            if name in _RESERVED_ATTRIBUTES or callable(getattr(self, name, None)):
                raise ValueError(f"its state key {name!r} names a method or a reserved attribute")
        vars(self).update(state)
        self.validate_state(n_users, n_items)

    def validate_state(self, n_users: int, n_items: int) -> None:
        """Raise ValueError if the restored state would make a kernel index out of bounds.

        `set_state` calls it with the numbers of training users and items. By default it accepts
        any state.
        """


class BaseRecommender[P: Parameters](Estimator[P], ABC):
    """Base class of `Model` and `Ranker`, which are fitted on training ratings.

    A model receives integer indices, never ids, files or held-out ratings. Models run concurrently
    in threads, so all state belongs on `self`.

    Attributes:
        validation: Splits inside the training rows, for a model that selects hyperparameters or
            weights. It is available only during `fit`. `validation.splits()` yields splits of the
            same kind as the experiment's.
    """

    validation = Validation()

    def validate_ratings(self, ratings: Ratings) -> None:
        """Raise ModelError if the model cannot be fitted on `ratings`.

        It is called before `fit`, on every engine. By default it accepts any ratings.
        """

    @abstractmethod
    def fit(self, ratings: Ratings) -> None:
        """Fit the model on `ratings`, discarding the state of any earlier fit."""

    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        """Return the similarity of each of `items` to every item.

        Overriding it sets the `finds_similar` tag, which `cfbench similar` requires.

        Args:
            items: Indices of training items.
            train: The ratings that the model was fitted on.

        Returns:
            An array of shape (len(items), train.n_items). Larger values mean more similar.

        Raises:
            UnsupportedError: Unless it is overridden.
        """
        raise UnsupportedError("list similar items")

    def build_retrieval_index(self) -> InnerProductIndex | None:
        """Return an index of the item factors for top-k search, or None to score every item.

        Only a model whose scores are inner products can return one, and it must then also define
        `get_user_vectors(queries)`.
        """
        return None

    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        """Estimate the bytes that `fit` allocates for the model's parameters. The default is 0.

        The estimate keeps large fits from running concurrently, and rejects a fit that exceeds the
        available memory before the experiment starts. The arguments are the training set's sizes.
        """
        return 0


class Model[P: Parameters](BaseRecommender[P]):
    """A model that predicts a rating, or a ranking score, for any (user, item) pair.

    A subclass defines `fit` and `predict`. cfbench clips the predictions, detects divergence and
    builds the top-k lists.
    """

    @abstractmethod
    def predict(self, pairs: Pairs) -> FloatArray:
        """Return one unclipped prediction per pair, which must not depend on the other pairs.

        Args:
            pairs: User and item indices. An id that was not in the training rows has a large
                negative index, for which `cfbench.lookup` supplies a default.
        """

    def score_users(self, users: IndexArray, n_items: int) -> Array:
        """Return the predictions of `users` for every item.

        The default calls `predict` on every pair. Override it to build lists faster.

        Args:
            users: User indices, which are negative for unknown users.
            n_items: The number of training items.

        Returns:
            An array of shape (len(users), n_items).
        """
        predictions = self.predict(Pairs.from_product(users, n_items))
        return np.asarray(predictions).reshape(len(users), n_items)

    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        """Fold in the users of `history` without refitting, and without modifying this model.

        Overriding it sets the `takes_history` tag, which `--history` requires.

        Args:
            history: The ratings of the users to fold in. Its user indices count from 0, and its
                item indices are those of `train`.
            train: The ratings that the model was fitted on.

        Returns:
            A model with the same items, whose users are those of `history`. See `replaced`.

        Raises:
            UnsupportedError: Unless it is overridden.
        """
        raise UnsupportedError("take a history")


class Ranker[P: Parameters](BaseRecommender[P]):
    """A model that scores every item for a user's history, and predicts no ratings.

    A subclass defines `fit` and `scores`. A score of 0 is uninformative: such items are ranked by
    popularity, and a list with no other item is marked as a fallback.
    """

    # Attributes rather than `tags`, so that a subclass that assigns its own `tags` inherits them.
    gives_ratings = False
    takes_history = True

    @abstractmethod
    def scores(self, queries: Queries) -> Any:
        """Score every item for each query, independently of the other queries.

        Args:
            queries: The users and their histories.

        Returns:
            A matrix of shape (len(queries), n_items): either a new numpy array, which cfbench may
            overwrite, or a scipy sparse array of positive scores.
        """


class IterativeFitMixin[P: Parameters](BaseRecommender[P]):
    """Implements `fit` with `fit_epochs`, for a model that has an `n_epochs` parameter.

    A search over `n_epochs` then fits the model once, up to the largest value, and scores it at
    each value on the way. Overriding `fit` disables that.
    """

    @abstractmethod
    def fit_epochs(self, ratings: Ratings, counts: Iterable[int]) -> Iterator[None]:
        """Reinitialise the model, and train it in stages. It must not read `params.n_epochs`.

        Args:
            ratings: The training rows.
            counts: The number of additional epochs in each stage, which may be 0.

        Yields:
            None after each stage, when the model must be ready to predict.
        """

    @override
    def fit(self, ratings: Ratings) -> None:
        for _ in self.fit_epochs(ratings, [self.params.n_epochs]):  # type: ignore[attr-defined]
            pass


class EpochModel[P: Parameters](IterativeFitMixin[P], Model[P]):
    """A `Model` with an `n_epochs` parameter, which defines `fit_epochs` instead of `fit`.

    A search over `n_epochs` fits it once per fold, and scores it at each value.
    """


class NeighbourModel[P: Parameters](Model[P]):
    """A `Model` whose cost is mostly a neighbour search, which several models can share."""

    @abstractmethod
    def get_search_key(self) -> Hashable:
        """Return a key that is equal for models that can share a search on the same ratings."""

    @abstractmethod
    def search_neighbours(self, pairs: Pairs, models: Sequence[Self]) -> list[FloatArray]:
        """Run one neighbour search of `pairs` for all of `models`, whose search keys are equal.

        Returns:
            Each model's `search_result`, identical to the one that it would compute alone.
        """

    @abstractmethod
    def predict_from_neighbours(self, pairs: Pairs, search_result: FloatArray) -> FloatArray:
        """Return the predictions for `pairs` from `search_result`, which it may overwrite."""

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        return self.predict_from_neighbours(pairs, *self.search_neighbours(pairs, [self]))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The input features of an `Ensemble`, with a row per (user, item) pair. It can be sliced.

    Attributes:
        predictions: The members' predictions, of shape (n_rows, n_members).
        user_counts: The number of training ratings of each row's user, or 0 for an unknown user.
        item_counts: The number of training ratings of each row's item, or 0 for an unknown item.
    """

    predictions: FloatArray
    user_counts: FloatArray
    item_counts: FloatArray

    def __len__(self) -> int:
        return len(self.predictions)

    @staticmethod
    def from_chunks(chunks: Iterable[Evidence]) -> Evidence:
        """Concatenate the rows of `chunks`."""
        arrays_by_field = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
        return Evidence(*map(np.concatenate, arrays_by_field))

    def __getitem__(self, rows: slice) -> Evidence:
        return Evidence(self.predictions[rows], self.user_counts[rows], self.item_counts[rows])


class EnsembleParameters(Parameters):
    """Base class of an ensemble's parameters, which select its members.

    Attributes:
        members: The labels of the models to blend. None selects by `min_r2`.
        min_r2: If `members` is None, the R² on the cv rows that a base model must exceed.
    """

    members: list[str] | None = Field(
        default=None, min_length=1, description="labels to blend; unset: all above min_r2"
    )
    min_r2: float = Field(default=0.05, description="the cv R² that a member must exceed")


class Ensemble[P: EnsembleParameters](Estimator[P], ABC):
    """A model that blends the predictions of other models, its members.

    The members are fitted on the training rows, and the ensemble on their predictions for the cv
    rows. A subclass defines `fit`, `predict` and `member_weights`, and its `Params` must subclass
    `EnsembleParameters`.
    """

    Params: ClassVar[type[Parameters]] = EnsembleParameters

    @abstractmethod
    def fit(self, evidence: Evidence, ratings: FloatArray) -> None:
        """Fit the ensemble, discarding the state of any earlier fit.

        Args:
            evidence: The members' predictions for the cv rows.
            ratings: The true rating of each of those rows.
        """

    @abstractmethod
    def predict(self, evidence: Evidence) -> FloatArray:
        """Return one unclipped prediction per row, which must not depend on the other rows."""

    @abstractmethod
    def member_weights(self) -> FloatArray:
        """Return a weight for the report for each column of `Evidence.predictions`."""
