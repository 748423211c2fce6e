"""A synthetic order log, sampled from a statistical model. It uses no real data."""

import numpy as np

from cfbench._arrays import Array, IntArray

_START_TIMESTAMP = 1_704_067_200  # 2024-01-01 00:00 UTC.
_YEAR_SECONDS = 366 * 86_400
_ITEMS_PER_CATEGORY = 60
_FAVOURITES_PER_USER = 6
_MEAN_BASKET_SIZE = 3
# The mixture components that a purchase is sampled from, and the probability of each.
_FAVOURITE, _TRENDING, _CATEGORY, _SUCCESSOR = range(4)
_COMPONENT_PROBABILITIES = (0.3, 0.15, 0.3, 0.25)


def generate_order_log(
    n_events: int, n_users: int, n_items: int, seed: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Generate one year of purchases, with at least one order per user.

    A purchase is one of the user's favourite items, a trending item, an item of the user's
    preferred category, or the successor of the item of the user's previous purchase.

    Returns:
        Each event's user, item and Unix time, oldest first. The events of an order share a time.
    """
    rng = np.random.RandomState(seed)
    n_orders = n_events // _MEAN_BASKET_SIZE
    activity = rng.lognormal(0, 1, n_users)
    order_users = rng.choice(n_users, n_orders - n_users, p=activity / activity.sum())
    order_users = rng.permutation(np.append(order_users, np.arange(n_users)))
    extra_orders = rng.randint(n_orders, size=n_events - n_orders)
    event_orders = np.sort(np.append(np.arange(n_orders), extra_orders))
    users = order_users[event_orders]
    times = np.sort(rng.randint(_YEAR_SECONDS, size=n_orders))[event_orders]

    # A category is a contiguous range of items. These are the starts of the users' preferred ones.
    category_starts = rng.randint(n_items, size=n_users)
    category_starts -= category_starts % _ITEMS_PER_CATEGORY

    def sample_category_items(user_indices: Array) -> Array:
        ranks = (_ITEMS_PER_CATEGORY * rng.random_sample(user_indices.shape) ** 2).astype(np.int64)
        return np.asarray((category_starts[user_indices] + ranks) % n_items)

    favourites = sample_category_items(np.arange(n_users).repeat(_FAVOURITES_PER_USER))
    favourites = favourites.reshape(n_users, -1)
    # Items start to trend one after another, and each decays exponentially over a few weeks.
    trending_items = rng.permutation(n_items)[: int(10 * n_items**0.4)]
    trend_starts = times / _YEAR_SECONDS - rng.exponential(0.04, n_events)
    trend_indices = np.floor(trend_starts * len(trending_items)).astype(np.int64)
    components = rng.choice(len(_COMPONENT_PROBABILITIES), n_events, p=_COMPONENT_PROBABILITIES)
    items = sample_category_items(users)
    favourite_indices = rng.randint(_FAVOURITES_PER_USER, size=n_events)
    items = np.where(components == _FAVOURITE, favourites[users, favourite_indices], items)
    trend_indices %= len(trending_items)
    items = np.where(components == _TRENDING, trending_items[trend_indices], items)

    rows_by_user, successors = np.argsort(users, stable=True), rng.permutation(n_items)
    rows, previous_rows = rows_by_user[1:], rows_by_user[:-1]
    is_successor = (components[rows] == _SUCCESSOR) & (users[rows] == users[previous_rows])
    items[rows[is_successor]] = successors[items[previous_rows[is_successor]]]
    return users, rng.permutation(n_items)[items], _START_TIMESTAMP + times.astype(np.int64)
