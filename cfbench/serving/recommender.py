"""The public interface of a fitted model, which takes and returns ids instead of indices."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from cfbench.persistence import model_file
from cfbench.retrieval.top_k import NO_ITEM
from cfbench.serving import batch
from cfbench.serving.arguments import parse_id, validate_count, validate_repeats
from cfbench.serving.batch import IdsLike
from cfbench.serving.fast_path import FastHistoryReader
from cfbench.serving.inputs import parse_user_history
from cfbench.serving.item_filters import build_candidate_mask, build_filter_mask
from cfbench.serving.request import build_user_query
from cfbench.serving.schema import TableSource

if TYPE_CHECKING:
    import pandas as pd


class ScoredItemList(list[tuple[str, float]]):
    """A list of (item id, score), best first.

    Attributes:
        fallback: Whether the list is not personalised.
    """

    fallback = False


class Recommender(model_file.FittedModel):
    """A fitted model, as `cfbench.fit` and `cfbench.load` return it. It is thread-safe.

    Ids are strings, and an integer stands for its decimal text. A table is a path, a DataFrame or
    a list of records, with the usual column names or those of the training data. A `history` holds
    events that came after the fit, of new or known users, and applies to that call only.

    Attributes:
        user_ids: The ids of the model's users, as an Arrow string array.
        item_ids: The ids of the model's items, as an Arrow string array.
        repeats: Whether recommendations may include a user's seen items by default.
    """

    @override
    def __repr__(self) -> str:
        counts = f"{len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return f"{self.spec.name}, fitted on {self.dataset_name} ({counts})"

    def predict(
        self, pairs: TableSource, sd: bool = False, *, history: TableSource = None
    ) -> pd.DataFrame:
        """Predict a rating for each (user, item) pair. A model that only ranks gives its score.

        An unknown user or item gets the model's fallback.

        Args:
            pairs: A table of users, items and optionally times.
            sd: Add the column `sd`, each rating's standard deviation. Only bayesian-mf has one.
            history: A table of events since the fit.

        Returns:
            The columns `user`, `item` and `prediction`, with a row for each row of `pairs`.

        Raises:
            InputError: A table is invalid, or the model does not support `sd` or `history`.
        """
        table = batch.build_predictions_table(self, pairs, sd=sd, history=history)
        return table.to_pandas()  # type: ignore[no-any-return]

    def recommend(
        self,
        users: IdsLike = None,
        n: int = 10,
        min_ratings: int = 1,
        *,
        history: TableSource = None,
        only: TableSource = None,
        exclude: TableSource = None,
        items: TableSource = None,
        repeats: bool | None = None,
        explain: bool = False,
        all_users: bool = False,
    ) -> pd.DataFrame:
        """Recommend the top `n` items for each of `users`.

        Args:
            users: One id or several. By default, the users in `history`, or else all known users.
            n: The maximum length of each list.
            min_ratings: Exclude items with fewer training ratings than this.
            history: A table of events since the fit.
            only: Recommend only these items: ids, a DataFrame or a path. A string is an id if the
                model has that item, and otherwise a path.
            exclude: Never recommend these items, given as for `only`.
            items: A table of item metadata, whose other columns are joined to the result.
            repeats: Whether to include a user's seen items. By default, `self.repeats`.
            explain: Add the column `because`: up to three items of the user's history, separated
                by "|", whose removal lowers the score the most.
            all_users: Recommend for all known users as well as for those in `history`.

        Returns:
            The columns `user`, `rank`, `item` and `score`. If any list is not personalised, the
            column `fallback` marks its rows. `attrs["unknown_users"]` lists the users for whom
            the model has no usable history.

        Raises:
            InputError: An argument is invalid, the filters leave no item, or the model does not
                support `history` or `explain`.
        """
        table, fallback_user_ids = batch.build_recommendations_table(
            self,
            users,
            n,
            build_candidate_mask(self, min_ratings, only, exclude),
            history=history,
            item_details=items,
            repeats=repeats,
            explain=explain,
            all_users=all_users,
        )
        frame: pd.DataFrame = table.to_pandas()
        frame.attrs["unknown_users"] = fallback_user_ids
        return frame

    def similar(
        self,
        items: IdsLike = None,
        n: int = 10,
        min_ratings: int = 1,
        *,
        details: TableSource = None,
    ) -> pd.DataFrame:
        """Find the `n` most similar items to each of `items`.

        Args:
            items: One id or several. By default, every item.
            n: The maximum length of each list.
            min_ratings: Exclude neighbours with fewer training ratings than this.
            details: A table of item metadata, whose other columns are joined on `similar`.

        Returns:
            The columns `item`, `rank`, `similar` and `score`.

        Raises:
            InputError: An item is unknown, or the model has no item similarities.
        """
        allowed_mask = build_candidate_mask(self, min_ratings)
        table = batch.build_similar_items_table(self, items, n, allowed_mask, details)
        return table.to_pandas()  # type: ignore[no-any-return]

    def top(
        self,
        user: object = None,
        n: int = 10,
        history: Any = None,
        *,
        only: TableSource = None,
        exclude: TableSource = None,
        repeats: bool | None = None,
    ) -> ScoredItemList:
        """Recommend the top `n` items for one user, with the lowest latency.

        The scores can differ from those of `recommend` in the sixth digit.

        Args:
            user: An id, or None for an anonymous user.
            n: The maximum length of the list.
            history: This user's events since the fit, oldest first: a dict of ratings by item, or
                a path, a DataFrame or a list of dicts. The last two need no user column. A model
                that only ranks also takes a list of item ids.
            only: Recommend only these items, given as for `recommend`.
            exclude: Never recommend these items, given as for `recommend`.
            repeats: Whether to include the user's seen items. By default, `self.repeats`.

        Returns:
            A list of (item id, score), best first. Its attribute `fallback` is true if the list is
            not personalised.

        Raises:
            InputError: An argument is invalid, or the model does not support `history`.
        """
        validate_count(n, "n")
        validate_repeats(repeats)
        user_id, new_events = parse_id(user, "user"), None
        if history is not None:
            new_events = parse_user_history(self, history, user_id, self._fast_history_reader)
        allowed_mask = build_filter_mask(self, only, exclude)
        query = build_user_query(self, user_id, new_events, allowed_mask, repeats)
        items, scores, is_fallback = self.indexed_scorer.recommend(query, n)
        entries = zip(items[0].tolist(), scores[0].tolist(), strict=True)
        ids = self.item_map.id_list
        result = ScoredItemList([(ids[item], score) for item, score in entries if item != NO_ITEM])
        result.fallback = bool(is_fallback[0]) or not self.model.tags.is_personal
        return result

    def save(self, path: str | Path, force: bool = False) -> None:
        """Save the model atomically as one file of JSON and plain arrays, for `cfbench.load`.

        Args:
            path: The file to write.
            force: Overwrite an existing file even if it is not a saved model.

        Raises:
            InputError: `path` cannot be written, or the model cannot be saved without pickle.
        """
        model_file.save_model(self, Path(path), force)

    @cached_property
    def _fast_history_reader(self) -> FastHistoryReader:
        return FastHistoryReader(self)
