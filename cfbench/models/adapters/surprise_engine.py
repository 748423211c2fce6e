"""The `surprise` engine: an adapter from any Surprise class to the Model interface."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, override

import numpy as np
import surprise

from cfbench._arrays import FloatArray
from cfbench._runtime.parallel import partition_by_size, raise_if_cancelled, run_blocks_sequential
from cfbench._runtime.resources import get_available_memory
from cfbench.data.interactions import Pairs, Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.errors import ModelError
from cfbench.models.adapters.global_rngs import lock_global_rngs
from cfbench.models.adapters.surprise_arguments import get_constructor_defaults
from cfbench.models.base import Model, Parameters

# The number of dense n × n arrays that Surprise allocates for each similarity measure.
_SIMILARITY_MATRIX_COUNTS = {"msd": 3, "cosine": 5, "pearson": 7, "pearson_baseline": 5}
_BYTES_PER_RATING = 250  # In a Trainset: two tuples, their numbers and their list slots.
_NATIVE_ENGINE_HINT = "Use `engine: native` (--engine native)"


class SurpriseModel(Model[Parameters]):
    """Runs a Surprise algorithm. Calls are serialised, since Surprise uses the global RNGs.

    Args:
        model_or_class: A native model whose `surprise_class` tag names the Surprise class to run,
            or a Surprise class itself.
        arguments: The Surprise class's constructor arguments. Those that are None are omitted.
        seed: The seed of the algorithm and of the global RNGs.
    """

    def __init__(
        self, model_or_class: Model[Any] | type, arguments: Mapping[str, Any], seed: int
    ) -> None:
        super().__init__(seed=seed)
        self.native_model = model_or_class if isinstance(model_or_class, Model) else None
        self.algorithm_class: Any = model_or_class
        self.arguments = _drop_none_values(arguments)
        if self.native_model:
            self.algorithm_class = getattr(surprise, str(self.native_model.tags.surprise_class))
            # This engine reproduces Surprise's own results, and Surprise does not rescale.
            self.arguments.pop("rescale", None)

    def _create_algorithm(self) -> Any:
        """Return an unfitted algorithm, seeded and silent if its constructor supports that."""
        defaults = get_constructor_defaults(self.algorithm_class)
        reserved = {"random_state": self.seed, "verbose": False}
        supported = {name: value for name, value in reserved.items() if name in defaults}
        return self.algorithm_class(**copy.deepcopy(self.arguments), **supported)

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        algorithm = self._create_algorithm()
        float_count = 3 * getattr(algorithm, "n_factors", 0) * (n_users + n_items)
        if isinstance(algorithm, surprise.SlopeOne):
            float_count = 2 * n_items**2
        elif isinstance(algorithm, surprise.prediction_algorithms.knns.SymmetricAlgo):
            options = algorithm.sim_options
            n_rows = n_users if options["user_based"] else n_items
            float_count = _SIMILARITY_MATRIX_COUNTS[options.get("name", "msd")] * n_rows**2
        return int(8 * float_count + _BYTES_PER_RATING * n_ratings)

    @override
    def validate_ratings(self, ratings: Ratings) -> None:
        class_name = self.algorithm_class.__name__
        if self.native_model:
            self.native_model.validate_ratings(ratings)
        is_truncating = issubclass(self.algorithm_class, surprise.SlopeOne | surprise.CoClustering)
        if is_truncating and (ratings.values % 1).any():
            raise ModelError(
                f"Surprise's {class_name} truncates ratings to integers, and the data has "
                f"fractional ratings. {_NATIVE_ENGINE_HINT}"
            )
        required_bytes = self.memory_needed(ratings.n_users, ratings.n_items, len(ratings))
        if required_bytes > (available_bytes := get_available_memory()):
            raise ModelError(
                f"Surprise's {class_name} would need {required_bytes / 1e9:,.1f} GB, and "
                f"{available_bytes / 1e9:,.1f} GB of memory is free. {_NATIVE_ENGINE_HINT}"
            )

    @override
    def fit(self, ratings: Ratings) -> None:
        # The Trainset is built under the lock too: it holds the GIL, and would add to the measured
        # time of a concurrent fit.
        with self._lock_global_rngs():
            trainset = _CancellableTrainset(
                _to_adjacency_lists(ratings.by_user),
                _to_adjacency_lists(ratings.by_item),
                ratings.n_users,
                ratings.n_items,
                len(ratings),
                ratings.scale,
                # Surprise's raw ids are cfbench's indices, so both id maps are the identity.
                *({index: index for index in range(n)} for n in (ratings.n_users, ratings.n_items)),
            )
            self.algorithm = self._create_algorithm()
            self.algorithm.fit(trainset)

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        predictions = np.empty(len(pairs))

        def predict_block(start: int, stop: int) -> None:
            users, items = pairs.users[start:stop].tolist(), pairs.items[start:stop].tolist()
            # Surprise's own clipping would turn NaN into the maximum rating.
            predictions[start:stop] = [
                self.algorithm.predict(*pair, clip=False).est
                for pair in zip(users, items, strict=True)
            ]

        with self._lock_global_rngs():
            run_blocks_sequential(partition_by_size(len(pairs), 1000), predict_block)
        return predictions

    @contextmanager
    def _lock_global_rngs(self) -> Iterator[None]:
        """Lock and seed the global RNGs, and raise a ZeroDivisionError as a ModelError."""
        with lock_global_rngs(self.seed):
            try:
                yield
            except ZeroDivisionError:
                hint = f". {_NATIVE_ENGINE_HINT}" if self.native_model else ""
                raise ModelError(f"Surprise divided by zero on these ratings{hint}") from None


class _CancellableTrainset(surprise.Trainset):  # type: ignore[misc]
    """Checks for cancellation in two methods, one of which Surprise's fits call in every epoch."""

    def all_users(self) -> Any:
        raise_if_cancelled()
        return super().all_users()

    def all_ratings(self) -> Any:
        raise_if_cancelled()
        return super().all_ratings()


def _to_adjacency_lists(matrix: CsrMatrix) -> dict[int, list[tuple[int, float]]]:
    """Return the (column, value) entries of each row, in the format of `Trainset.ur` and `ir`."""
    entries = list(zip(matrix.others.tolist(), matrix.values.tolist(), strict=True))
    indptr = matrix.starts.tolist()
    return defaultdict(list, {i: entries[indptr[i] : indptr[i + 1]] for i in range(len(matrix))})


def _drop_none_values(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` without None values at any depth, so that Surprise's defaults apply."""
    return {
        key: _drop_none_values(value) if isinstance(value, Mapping) else value
        for key, value in arguments.items()
        if value is not None
    }
