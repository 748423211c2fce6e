"""A fitted ensemble together with its members, as one model."""

from collections.abc import Sequence
from typing import Any, NamedTuple, override

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray, IntArray
from cfbench._runtime.parallel import track_progress
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.errors import ModelError
from cfbench.models.base import BaseRecommender, Ensemble, Evidence, Model, Parameters
from cfbench.models.fitting import fit_model
from cfbench.models.scoring.base import Scorer
from cfbench.models.scoring.factory import create_scorer


class EnsembleMember(NamedTuple):
    """A base model, and whether its predictions are clipped before they are blended."""

    model: BaseRecommender[Any]
    clip: bool


def build_evidence(
    pairs: Pairs, predictions: Sequence[FloatArray], user_counts: IntArray, item_counts: IntArray
) -> Evidence:
    """Return an ensemble's input features for `pairs`.

    Args:
        pairs: The rows to predict.
        predictions: Each member's predictions for `pairs`.
        user_counts: The number of training ratings, by user index.
        item_counts: The number of training ratings, by item index.
    """
    return Evidence(
        np.stack(predictions).T, lookup(user_counts, pairs.users), lookup(item_counts, pairs.items)
    )


class FittedEnsemble(Model[Parameters]):
    """Adapts an ensemble and its members to the Model interface.

    Args:
        ensemble: An ensemble that is already fitted on its members' cv predictions.
        members: The base models, in column order. `fit` fits only these.
        train: The ratings that the members are fitted on.
    """

    def __init__(
        self, ensemble: Ensemble[Any], members: Sequence[EnsembleMember], train: Ratings
    ) -> None:
        super().__init__(seed=ensemble.seed)
        self.ensemble, self.members, self.train = ensemble, members, train
        self._user_ratings = train  # After a fold-in, the histories.

    @override
    def fit(self, ratings: Ratings) -> None:
        for index in track_progress(len(self.members), is_uniform=False):
            fit_model(self.members[index].model, ratings, self.validation)

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        predictions = [scorer.predict(pairs) for scorer in self._create_scorers()]
        return self._blend_predictions(pairs, predictions)

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        scorers = self._create_scorers()
        scores = [scorer.score_users(users).ravel().astype(float) for scorer in scorers]
        pairs = Pairs.from_product(users, n_items)
        return self._blend_predictions(pairs, scores).reshape(-1, n_items)

    def _create_scorers(self) -> list[Scorer[Any]]:
        return [create_scorer(model, self.train, clip) for model, clip in self.members]

    def _blend_predictions(self, pairs: Pairs, predictions: Sequence[FloatArray]) -> FloatArray:
        user_counts, item_counts = self._user_ratings.user_counts, self.train.item_counts
        return self.ensemble.predict(build_evidence(pairs, predictions, user_counts, item_counts))


class FoldInEnsemble(FittedEnsemble):
    """A fitted ensemble that takes held-out users' histories, by folding them into each member."""

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        members = []
        for model, clip in self.members:
            if not isinstance(model, Model):
                raise ModelError("an ensemble with a ranker in `members` cannot take a history")
            folded_in = model.with_history(history, train) if model.tags.is_personal else model
            members.append(EnsembleMember(folded_in, clip))
        return self.replaced(members=members, _user_ratings=history)
