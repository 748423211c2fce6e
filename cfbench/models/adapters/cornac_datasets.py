"""Conversion of ratings and histories to Cornac's inputs. Its indices are those of cfbench."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

import cornac
import numpy as np

from cfbench._arrays import FloatArray, IntArray
from cfbench._runtime.parallel import raise_if_cancelled
from cfbench.data.histories import Histories
from cfbench.data.interactions import Ratings


class _CancellableMixin:
    """Checks for cancellation before each batch of a data set's iterators."""

    def idx_iter(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        for batch in super().idx_iter(*arguments, **options):  # type: ignore[misc]
            raise_if_cancelled()
            yield batch


class _Dataset(_CancellableMixin, cornac.data.Dataset):  # type: ignore[misc]
    pass


class _SequentialDataset(_CancellableMixin, cornac.data.SequentialDataset):  # type: ignore[misc]
    pass


class _BasketDataset(_CancellableMixin, cornac.data.BasketDataset):  # type: ignore[misc]
    pass


def build_dataset(ratings: Ratings, values: FloatArray, seed: int) -> Any:
    """Return a `Dataset` of the rows of `ratings`, in order, with `values` as their ratings."""
    return _create_dataset(_Dataset, ratings, ratings, values, seed)


def build_sequential_dataset(ratings: Ratings, seed: int) -> Any:
    """Return a `SequentialDataset` in which each user's history is one session."""
    histories = ratings.histories
    return _create_dataset(
        _SequentialDataset,
        ratings,
        histories,
        np.ones(len(histories.items)),
        seed,
        num_sessions=ratings.n_users,
        sid_map=_build_id_map(range(ratings.n_users)),
        session_indices=histories.users,
    )


def build_basket_dataset(ratings: Ratings, seed: int) -> Any:
    """Return a `BasketDataset` with each user's baskets, oldest first."""
    histories = ratings.histories
    basket_sizes = np.diff(_find_basket_starts(histories))
    return _create_dataset(
        _BasketDataset,
        ratings,
        histories,
        np.ones(len(histories.items)),
        seed,
        num_baskets=len(basket_sizes),
        bid_map=_build_id_map(range(len(basket_sizes))),
        basket_indices=np.arange(len(basket_sizes)).repeat(basket_sizes),
    )


def list_sequences(histories: Histories) -> list[list[int]]:
    """Return the items of each history, oldest first."""
    return _split_list(histories.items.tolist(), histories.starts)


def list_baskets(histories: Histories) -> list[list[list[int]]]:
    """Return the baskets of each history, oldest first. A basket is a list of items."""
    basket_starts = _find_basket_starts(histories)
    baskets = _split_list(histories.items.tolist(), basket_starts)
    return _split_list(baskets, np.searchsorted(basket_starts, histories.starts))


def _find_basket_starts(histories: Histories) -> IntArray:
    """Return the offset of each basket's first event, followed by the number of events."""
    return np.union1d(histories.starts, np.flatnonzero(np.diff(histories.steps_back)) + 1)


def _split_list[T](elements: list[T], starts: IntArray) -> list[list[T]]:
    return [elements[start:stop] for start, stop in itertools.pairwise(starts.tolist())]


def _build_id_map(ids: Iterable[Any]) -> OrderedDict[Any, int]:
    return OrderedDict(zip(ids, itertools.count()))


def _create_dataset(
    dataset_class: Any,
    ratings: Ratings,
    events: Ratings | Histories,
    values: FloatArray,
    seed: int,
    **arguments: Any,
) -> Any:
    """Return a data set of copies of `events`, with the users and items of `ratings`.

    The id maps hold no other ids, so a model's `total_items` equals its `num_items`.
    """
    dataset = dataset_class(
        num_users=ratings.n_users,
        num_items=ratings.n_items,
        uid_map=_build_id_map(ratings.user_ids or range(ratings.n_users)),
        iid_map=_build_id_map(ratings.item_ids or range(ratings.n_items)),
        uir_tuple=(events.users.astype(np.int64), events.items.astype(np.int64), values.copy()),
        timestamps=None if events.times is None else events.times.copy(),
        seed=seed,
        **arguments,
    )
    dataset.add_modalities()  # Sets each modality to None.
    return dataset
