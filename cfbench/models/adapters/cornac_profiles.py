"""What each of Cornac's models needs and supports, which its class does not declare."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cornac
import numpy as np

from cfbench.data.interactions import Ratings
from cfbench.data.weights import ValueMode
from cfbench.errors import InputError, ModelError
from cfbench.models.adapters import cornac_fold_in
from cfbench.tuning.space import Range, SearchSpace


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The properties of one Cornac class. The defaults apply to a direct subclass of a base class.

    Attributes:
        gives_ratings: Whether `rate` predicts ratings.
        is_personal: Whether the scores depend on the user.
        validates_indices: Whether `score` detects an unknown user or item.
        score_user: Maps the model and a user to a score per item. A rating model's scores must
            equal those of `rate`.
        validate_fit: Raises ModelError if the model would fail on these parameters and ratings.
        fold_in: Returns a copy of the model that scores the rows of another interaction matrix.
        fit_imports: The modules that it needs, apart from Cornac's and its `backend` parameter's.
        values: The default of the `values` parameter, for a model that only ranks.
        fitted_arguments: Constructor arguments that hold pre-trained arrays.
        estimate_memory: Maps the numbers of users and items to the bytes of its dense arrays.
        search_space: The ranges of `tune: true`. Names that the constructor lacks are ignored.
        remark: A sentence that is shown with its results.
    """

    gives_ratings: bool = False
    is_personal: bool = True
    validates_indices: bool = False
    score_user: Callable[[Any, int], Any] = lambda algorithm, user: algorithm.score(user)
    validate_fit: Callable[[Any, Ratings], None] | None = None
    fold_in: Callable[[Any, Any], Any] | None = None
    fit_imports: tuple[str, ...] = ()
    values: ValueMode = "auto"
    fitted_arguments: tuple[str, ...] = ()
    estimate_memory: Callable[[int, int], int] | None = None
    search_space: SearchSpace = field(default_factory=dict)
    remark: str | None = None


def _score_pmf_user(algorithm: Any, user: int) -> Any:
    """Apply the link function, which PMF applies only when it scores a single item."""
    scores = algorithm.score(user)
    if algorithm.variant != "non_linear":
        return scores
    common = cornac.utils.common
    return common.scale(common.sigmoid(scores), algorithm.min_rating, algorithm.max_rating, 0, 1)


def _score_nmf_user(algorithm: Any, user: int) -> Any:
    """Score with a Python float as the mean: with `use_bias`, NMF fails on numpy's float64."""
    algorithm = copy.copy(algorithm)
    algorithm.global_mean = float(algorithm.global_mean)
    return algorithm.score(user)


def _validate_gru4rec_batch_size(params: Any, ratings: Ratings) -> None:
    """Require a sequence for each row of a batch, without which GRU4Rec's first step fails."""
    sequence_count = np.count_nonzero(ratings.histories.event_counts > 1)
    if getattr(params, "batch_size", 0) > sequence_count:
        raise ModelError(
            f"batch_size must be at most {sequence_count}, the number of users with two or more "
            f"events, got {params.batch_size}"
        )


_TORCH, _DGL = ("torch",), ("torch", "dgl")
_PENALTY = Range(0.0001, 0.3, log=True)
_SGD_SPACE: SearchSpace = {
    "k": Range(5, 200, log=True),
    "max_iter": Range(10, 300, log=True),
    "learning_rate": Range(0.001, 0.05, log=True),
    "lambda_reg": _PENALTY,
}
# The number of epochs is the budget of a neural model, so it is not searched.
_NEURAL_SPACE: SearchSpace = {
    **dict.fromkeys(("learning_rate", "lr"), Range(0.0002, 0.01, log=True)),
    **dict.fromkeys(("k", "num_factors", "latent_dim"), Range(8, 256, log=True)),
    **dict.fromkeys(("embedding_dim", "emb_size"), Range(32, 256, log=True)),
    **dict.fromkeys(("dropout", "dropout_p_embed", "dropout_p_hidden"), Range(0.0, 0.6)),
    **dict.fromkeys(("autoencoder_structure", "encoder_structure"), ([20], [100], [300], [600])),
    "beta_kl": Range(0.05, 1.0, log=True),
    "gamma": Range(0.001, 0.05, log=True),
}
_ADAGRAD_SPACE = {**_NEURAL_SPACE, "learning_rate": Range(0.01, 0.25, log=True)}
_KNN_SPACE: SearchSpace = {
    "k": Range(10, 300, log=True),
    "similarity": ("cosine", "pearson"),
    "mean_centered": (False, True),
}

_RATING = Profile(gives_ratings=True, validates_indices=True, search_space=_SGD_SPACE)
_NEURAL = Profile(fit_imports=_TORCH, search_space=_NEURAL_SPACE)

# A subclass has the profile of its nearest base class here: SVD that of MF, for example.
_PROFILES = {
    "GlobalAvg": replace(_RATING, is_personal=False),
    "BaselineOnly": _RATING,
    "MF": _RATING,
    "PMF": replace(_RATING, score_user=_score_pmf_user),
    "NMF": replace(
        _RATING,
        score_user=_score_nmf_user,
        search_space={
            **{name: _SGD_SPACE[name] for name in ("k", "max_iter")},
            **dict.fromkeys(("lambda_u", "lambda_v"), Range(0.01, 0.5, log=True)),
        },
    ),
    "UserKNN": replace(
        _RATING, search_space=_KNN_SPACE, estimate_memory=lambda n_users, _: 24 * n_users**2
    ),
    "ItemKNN": replace(
        _RATING,
        search_space=_KNN_SPACE,
        estimate_memory=lambda _, n_items: 24 * n_items**2,
        fold_in=cornac_fold_in.fold_in_item_knn,
    ),
    "MostPop": Profile(is_personal=False),
    "BPR": Profile(search_space=_SGD_SPACE),
    "HPF": Profile(search_space={"k": _SGD_SPACE["k"]}),
    "SKMeans": Profile(search_space={"k": _SGD_SPACE["k"]}),
    "WMF": replace(_NEURAL, fit_imports=("tensorflow",)),
    "COE": Profile(fit_imports=_TORCH, values="raw"),
    "IBPR": Profile(fit_imports=_TORCH),
    "OnlineIBPR": Profile(fit_imports=_TORCH),
    "NCFBase": Profile(search_space=_NEURAL_SPACE),
    "LightGCN": replace(_NEURAL, fit_imports=_DGL),
    "NGCF": replace(_NEURAL, fit_imports=_DGL),
    "EASE": Profile(
        fold_in=cornac_fold_in.fold_in_ease,
        fitted_arguments=("B", "U"),
        estimate_memory=lambda _, n_items: 32 * n_items**2,
        search_space={"lamb": Range(3.0, 10_000.0, log=True), "posB": (False, True)},
    ),
    "SANSA": Profile(
        fold_in=cornac_fold_in.fold_in_sansa,
        fit_imports=("sansa.core", "sansa.utils"),
        fitted_arguments=("W1", "W2", "X"),
        search_space={"l2": Range(0.1, 1000.0, log=True)},
    ),
    "VAECF": replace(
        _NEURAL,
        fold_in=cornac_fold_in.fold_in_vaecf,
        search_space={**_NEURAL_SPACE, "beta": _NEURAL_SPACE["beta_kl"]},
    ),
    "RecVAE": replace(_NEURAL, fold_in=cornac_fold_in.fold_in_recvae),
    "BiVAECF": replace(_NEURAL, fold_in=cornac_fold_in.fold_in_bivaecf),
    "SASRec": _NEURAL,
    "TransformerRec": replace(_NEURAL, fit_imports=("torch", "transformers")),
    "GRU4Rec": replace(
        _NEURAL, validate_fit=_validate_gru4rec_batch_size, search_space=_ADAGRAD_SPACE
    ),
    "FPMC": replace(_NEURAL, search_space=_ADAGRAD_SPACE),
    "TIFUKNN": Profile(
        fit_imports=("scipy.spatial",),
        estimate_memory=lambda n_users, n_items: 16 * n_users * n_items,
        search_space={
            "within_decay_rate": Range(0.3, 1.0),
            "group_decay_rate": Range(0.3, 1.0),
            "n_groups": Range(2, 12),
        },
        remark="Cornac's TIFUKNN averages the neighbours' vectors to one number, so its lists "
        "depend on the user's own baskets alone.",
    ),
    "Beacon": Profile(fit_imports=("tensorflow",)),
    "DNNTSP": Profile(fit_imports=_DGL),
}

_UNSUPPORTED_CLASSES = {
    "needs item texts or reviews": "CDL CDR ConvMF CTR CVAE DMRL HFT HRDR NARRE",
    "needs item images": "AMR CausalRec VBPR VMF",
    "needs a graph of users or items": "C2PF CVAECF MCF PCRL SBPR SoRec",
    "needs the sentiment of reviews": "Companion ComparERObj EFM HypAR LRPPM MTER TriRank",
    "needs item embeddings": "SemanticIDMixin",
    "needs a second matrix, of views": "VEBPR",
    "needs the contents of bundles": "BundleConstructionRecommender BundlePop BundleRecommender",
    "needs the test set before it can predict ratings": "GCMC",
    "crashes the process when it is fitted without a validation set": "FM",
    "crashes the process when it calls similaripy 0.7": "UPCF",
    "is a nearest-neighbour index of another model's vectors": "BaseANN",
}
_REFUSAL_CAUSES: Mapping[str, str] = {
    name: cause for cause, names in _UNSUPPORTED_CLASSES.items() for name in names.split()
}
# The fields that a user's subclass can set as class attributes, as on a cfbench model.
_DECLARABLE_FIELDS = ("gives_ratings", "is_personal", "fit_imports", "search_space")


def is_defined_by_cornac(definition: Any) -> bool:
    """Return whether a class or a function is Cornac's own."""
    return str(definition.__module__).startswith("cornac.")


def get_profile(algorithm_class: Any) -> Profile:
    """Return the profile of `algorithm_class`, or raise InputError if cfbench cannot run it."""
    class_name = algorithm_class.__name__
    base_names = [base.__name__ for base in algorithm_class.__mro__ if is_defined_by_cornac(base)]
    for name in base_names:
        if cause := _REFUSAL_CAUSES.get(name):
            raise InputError(f"cfbench cannot run {class_name}: it {cause}")
    if algorithm_class.score.__module__ == cornac.models.Recommender.__module__:
        raise InputError(f"{class_name} must define score")
    profile = next((_PROFILES[name] for name in base_names if name in _PROFILES), Profile())
    if not is_defined_by_cornac(algorithm_class.score):
        # An overridden `score` may read other state about the user, and may not check indices.
        profile = replace(profile, fold_in=None, validates_indices=False, remark=None)
    names = (name for name in _DECLARABLE_FIELDS if hasattr(algorithm_class, name))
    declared = {name: getattr(algorithm_class, name) for name in names}
    declared["fit_imports"] = (*profile.fit_imports, *declared.get("fit_imports", ()))
    return replace(profile, **declared)
