"""Non-personalised rating baselines: the mode, and a normal distribution."""

from copy import replace
from typing import Any, override

import numpy as np
from scipy.special import ndtri

from cfbench._arrays import Array, FloatArray
from cfbench.data.interactions import Pairs, Ratings
from cfbench.models.base import Model, Parameters
from cfbench.models.tags import Tags


class NonPersonalizedModel(Model[Parameters]):
    """Base class of models that ignore a user's ratings, so that fold-in changes nothing."""

    tags = Tags(is_personal=False, predicts_in_pieces=True)

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        return self


class ModePredictor(NonPersonalizedModel):
    """The most frequent training rating; the lowest of them, if several tie."""

    state_names = ("mode",)

    @override
    def fit(self, ratings: Ratings) -> None:
        values, counts = np.unique(ratings.values, return_counts=True)
        self.mode = float(values[counts.argmax()])

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        return np.full(len(pairs), self.mode)


class NormalPredictor(NonPersonalizedModel):
    """A draw from the normal distribution with the training mean and standard deviation.

    The draw is a function of the seed and the pair, so it matches Surprise in distribution only.
    """

    tags = replace(NonPersonalizedModel.tags, surprise_class="NormalPredictor")
    state_names = ("mean", "sd")

    @override
    def fit(self, ratings: Ratings) -> None:
        self.mean = ratings.mean
        self.sd = float(ratings.values.std())

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        keys = pairs.users.view(np.uint32).astype(np.uint64) << 32 | pairs.items.view(np.uint32)
        salt = np.random.SeedSequence(self.seed).generate_state(1)[0]
        bits = _mix_bits(_mix_bits(keys) + salt)
        # The top 52 bits, mapped into the open interval (0, 1), where the inverse CDF is finite.
        uniform = ((bits >> 12) + 0.5) / 2**52
        return np.asarray(self.mean + self.sd * ndtri(uniform))


def _mix_bits(bits: Array) -> Array:
    """Hash uint64 values with the output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> 31)
