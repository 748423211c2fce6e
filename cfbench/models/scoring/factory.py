"""Selection of the Scorer subclass for a fitted model."""

from typing import Any

from cfbench.data.interactions import Ratings
from cfbench.models.base import BaseRecommender, Model, Ranker
from cfbench.models.scoring.base import Scorer
from cfbench.models.scoring.pair_scorer import PairScorer
from cfbench.models.scoring.query_scorer import QueryScorer
from cfbench.retrieval.inner_product_index import InnerProductIndex


def create_scorer(
    model: BaseRecommender[Any],
    train: Ratings,
    clip: bool = False,
    retrieval_index: InnerProductIndex | None = None,
) -> Scorer[Any]:
    """Wrap `model`, which was fitted on `train`. `Scorer` describes the other arguments."""
    if isinstance(model, Ranker):
        return QueryScorer(model, train, clip, retrieval_index)
    assert isinstance(model, Model)
    return PairScorer(model, train, clip, retrieval_index)
