"""Synthetic data sets with the dimensions of well-known ones. They use no real rows."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from scipy.optimize import brentq
from scipy.special import ndtri

from cfbench._arrays import Array, FloatArray, IntArray
from cfbench._io.arrow import from_numpy
from cfbench._runtime.parallel import partition_by_size
from cfbench.data.readers.byte_source import ByteSource, to_arrow_reader
from cfbench.data.writers import make_header_matcher, write_tables
from cfbench.datasets.synthetic_orders import generate_order_log
from cfbench.errors import InputError, format_unknown_name

# The published counts of one to five stars in Yelp's Champaign data. Every preset has these ratios.
STAR_COUNTS = np.array([3030, 2044, 2795, 5007, 7695])
LATENT_RANK = 3
_RATINGS_HEADER = "user_id,business_id,stars"
_ORDER_LOG_HEADER = "user_id,item_id,time"


@dataclass(frozen=True)
class DatasetShape:
    """The dimensions and the distribution parameters of a synthetic data set.

    Attributes:
        n_ratings: The number of rows.
        n_users: The number of users.
        n_items: The number of items.
        min_user_ratings: The minimum number of ratings per user.
        user_sigma: The standard deviation of log activity. It sets the fraction of cold test rows.
        item_sigma: The standard deviation of log popularity.
        is_order_log: Whether the rows are purchases with duplicates and times, instead of ratings.
    """

    n_ratings: int
    n_users: int
    n_items: int
    min_user_ratings: int = 1
    user_sigma: float = 1.55
    item_sigma: float = 1.4
    is_order_log: bool = False

    @property
    def is_dense(self) -> bool:
        return self.n_ratings > 100 * self.n_users


DATASET_SHAPES = {
    "champaign": DatasetShape(20_571, 8_451, 878),
    "cleveland": DatasetShape(75_932, 30_131, 2_500),
    "pittsburgh": DatasetShape(143_682, 46_179, 4_745),
    "las-vegas": DatasetShape(1_280_896, 429_363, 20_434),
    "full": DatasetShape(4_166_778, 1_117_891, 131_025),
    "movielens-10m": DatasetShape(
        10_000_054, 69_878, 10_677, min_user_ratings=20, user_sigma=1.3, item_sigma=2.0
    ),
    "netflix": DatasetShape(100_480_507, 480_189, 17_770, user_sigma=1.3, item_sigma=2.0),
    "shop": DatasetShape(60_000, 3_000, 1_200, is_order_log=True),
    "shop-10m": DatasetShape(10_000_000, 500_000, 100_000, is_order_log=True),
}


def write_synthetic_dataset(
    path: Path, preset: str | DatasetShape = "champaign", seed: int = 0
) -> DatasetShape:
    """Generate `preset`, a shape or a key of `DATASET_SHAPES`, into `path`. Return its shape."""
    if isinstance(preset, str) and preset not in DATASET_SHAPES:
        raise InputError(f"preset (--like): {format_unknown_name('size', preset, DATASET_SHAPES)}")
    shape = DATASET_SHAPES[preset] if isinstance(preset, str) else preset
    if shape.is_order_log:
        header = _ORDER_LOG_HEADER
        users, items, values = generate_order_log(
            shape.n_ratings, shape.n_users, shape.n_items, seed
        )
    else:
        header = _RATINGS_HEADER
        users, items, values = generate_ratings(shape, seed)
    row_slices = (slice(*bounds) for bounds in partition_by_size(shape.n_ratings, 5_000_000))
    chunks = (
        [_format_ids("u", users[rows]), _format_ids("b", items[rows]), from_numpy(values[rows])]
        for rows in row_slices
    )
    write_tables((pa.Table.from_arrays(columns, header.split(",")) for columns in chunks), path)
    return shape


def is_synthetic_dataset(path: Path) -> bool:
    """Return whether `path` has the header, the row count and the user ids of a preset.

    The header alone is not sufficient, since real ratings can have the same one.
    """
    if not make_header_matcher(_RATINGS_HEADER, _ORDER_LOG_HEADER)(path):
        return False
    if path.suffix.lower() == ".parquet":
        user_ids = pyarrow.parquet.read_table(path, columns=["user_id"]).column(0)
    else:
        options = pyarrow.csv.ConvertOptions(include_columns=["user_id"])
        with ByteSource.from_path(path).open_stream() as stream:
            reader = to_arrow_reader(stream.read())
        user_ids = pyarrow.csv.read_csv(reader, convert_options=options).column(0)
    n_users_by_row_count = {shape.n_ratings: shape.n_users for shape in DATASET_SHAPES.values()}
    n_users = n_users_by_row_count.get(len(user_ids))
    return bool(
        n_users and user_ids.unique().sort().equals(_format_ids("u", np.arange(n_users)).sort())
    )


def _format_ids(prefix: str, indices: IntArray) -> pa.Array:
    return pc.binary_replace_slice(from_numpy(indices).cast(pa.string()), 0, 0, prefix)


def generate_ratings(shape: DatasetShape, seed: int) -> tuple[IntArray, IntArray, IntArray]:
    """Return users, items and stars, with exactly the counts of `shape` and no duplicate pair."""
    # Unlike Generator, RandomState has the same streams in every numpy version.
    rng = np.random.RandomState(seed)
    user_counts = _compute_lognormal_counts(
        shape.n_users, shape.n_ratings, shape.min_user_ratings, shape.n_items / 4, shape.user_sigma
    )
    min_item_ratings = 20 if shape.is_dense else 3  # Enough that sampling omits no item.
    item_counts = _compute_lognormal_counts(
        shape.n_items, shape.n_ratings, min_item_ratings, shape.n_users / 2, shape.item_sigma
    )
    users = np.repeat(rng.permutation(shape.n_users), user_counts)
    items = rng.permutation(np.repeat(rng.permutation(shape.n_items), item_counts))
    if shape.is_dense:
        items = _assign_distinct_items(users, items)
    else:
        users, items = _swap_duplicate_pairs(users, items, shape.n_items, rng)
    order = rng.permutation(shape.n_ratings)
    users, items = users[order], items[order]
    return users, items, _quantize_to_stars(_sample_latent_scores(users, items, rng))


def _compute_lognormal_counts(
    n: int, total: int, min_count: int, max_count: float, sigma: float
) -> IntArray:
    """Return `n` bounded counts that sum to `total`, at evenly spaced log-normal quantiles."""
    weights = np.exp(sigma * ndtri((np.arange(n) + 0.5) / n))

    def compute_counts(scale: float) -> IntArray:
        return np.asarray(min_count + np.minimum(scale * weights, max_count - min_count), np.int64)

    scale = brentq(lambda scale: compute_counts(scale).sum() - total, 0, total, xtol=1e-12)
    counts = compute_counts(scale)
    excess = int(counts.sum() - total)
    counts[n - abs(excess) :] -= np.sign(excess)
    return counts


def _swap_duplicate_pairs(
    users: IntArray, items: IntArray, n_items: int, rng: np.random.RandomState
) -> tuple[IntArray, IntArray]:
    """Swap the items of duplicate pairs with those of random rows until all pairs are distinct.

    This preserves the count of every user and every item.
    """
    users = users.astype(np.int64)  # RandomState returns C longs, which have 32 bits on Windows.
    while True:
        keys = np.sort(users * n_items + items)
        users, items = np.divmod(keys, n_items)
        duplicate_rows = np.flatnonzero(keys[1:] == keys[:-1])
        if not len(duplicate_rows):
            return users, items
        other_rows = rng.randint(len(users), size=2 * len(duplicate_rows))
        other_rows = np.setdiff1d(other_rows, duplicate_rows)
        other_rows = rng.permutation(other_rows)[: len(duplicate_rows)]
        duplicate_rows = duplicate_rows[: len(other_rows)]
        items[duplicate_rows], items[other_rows] = items[other_rows], items[duplicate_rows]


def _assign_distinct_items(users: IntArray, shuffled_items: IntArray) -> IntArray:
    """Return an item for each row: the next one of `shuffled_items` that its user does not have.

    Each user's rows must be contiguous. This is for dense data, on which `_swap_duplicate_pairs`
    converges too slowly. It preserves the item counts only approximately.
    """
    items, offset = np.empty_like(shuffled_items), 0
    starts = np.flatnonzero(np.diff(users, prepend=-1, append=-1))
    for start, stop in pairwise(starts):
        row_count = window_size = stop - start
        first_indices: Array = starts[:0]
        while len(first_indices) < row_count:
            window_size *= 2
            candidates = shuffled_items.take(np.arange(offset, offset + window_size), mode="wrap")
            first_indices = np.unique(candidates, return_index=True)[1]
        first_indices = np.sort(first_indices)[:row_count]
        items[start:stop] = candidates[first_indices]
        offset = (offset + first_indices[-1] + 1) % len(shuffled_items)
    return items


def _sample_latent_scores(
    users: IntArray, items: IntArray, rng: np.random.RandomState
) -> FloatArray:
    """Sample item bias + user bias + factor product + noise for each pair.

    Users and items with few ratings have a larger variance.
    """
    user_counts, item_counts = np.bincount(users), np.bincount(items)
    item_biases = rng.normal(0, 1, len(item_counts)) * (0.25 + 0.95 * item_counts**-0.3)
    user_biases = rng.normal(0, 1, len(user_counts)) * (0.15 + 0.45 * user_counts**-0.4)
    scores = item_biases[items] + user_biases[users]
    for _ in range(LATENT_RANK):
        user_factor = rng.normal(0, 0.3, len(user_counts))
        item_factor = rng.normal(0, 0.3, len(item_counts))
        scores += user_factor[users] * item_factor[items]
    noise_scales = 0.5 + 0.55 * user_counts**-0.4
    return np.asarray(scores + rng.normal(0, 1, len(users)) * noise_scales[users])


def _quantize_to_stars(scores: FloatArray) -> IntArray:
    """Map `scores` by rank to 1 to 5 stars, in the proportions of `STAR_COUNTS`."""
    ends = np.round(np.cumsum(STAR_COUNTS) / STAR_COUNTS.sum() * len(scores)).astype(int)
    stars = np.empty(len(scores), np.int64)
    stars[np.argsort(scores, kind="stable")] = np.repeat(np.arange(1, 6), np.diff([0, *ends]))
    return stars
