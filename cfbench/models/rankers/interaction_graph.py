"""The bipartite user-item graph and its degree-normalised adjacency matrix."""

from typing import Any

import numpy as np

from cfbench.data.sparse import CsrMatrix


class InteractionGraph:
    """A user-item graph whose edge weights are the confidences, scaled to a mean of 1."""

    def __init__(self, by_user: CsrMatrix, n_items: int) -> None:
        self.by_user = by_user
        self.n_items = n_items
        self.edge_weights = by_user.values / (by_user.values.mean() or 1)
        # Degrees are at least 1, or dividing by them would undo the time decay of old edges.
        self.user_degrees = by_user.sum_rows(self.edge_weights).clip(1)
        self.item_degrees = np.bincount(by_user.others, self.edge_weights, n_items).clip(1)

    def build_normalized_adjacency(self, user_power: float, item_power: float) -> Any:
        """Return x_ui / (d_u^user_power · d_i^item_power) as a scipy CSR array of float32."""
        weights = self.edge_weights * self.by_user.broadcast_rows(self.user_degrees**-user_power)
        weights *= (self.item_degrees**-item_power)[self.by_user.others]
        return self.by_user.to_scipy(weights.astype(np.float32), self.n_items)
