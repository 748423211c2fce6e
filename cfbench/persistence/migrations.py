"""Upgrading a saved model of an older format to `FORMAT_VERSION`, one format at a time.

Each step uses the keys of its own format, so old key names appear here on purpose.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cfbench._arrays import Array
from cfbench.models.base import get_substate, nest_states
from cfbench.models.bayesian_mf.extrapolation import create_default_extrapolation_weights

FORMAT_VERSION = 5

_FORMAT_5_HEADER_KEYS = {"reading": "schema", "data_name": "dataset_name"}
_FORMAT_5_SHARED_KEYS = {
    "rated": "histories",
    "rated_times": "history_timestamps",
    "may_repeat": "may_have_duplicates",
}
_KNN_KEYS = {
    "by_x": "ratings_by_x",
    "by_y": "ratings_by_y",
    "x_offsets": "residuals_by_x",
    "y_offsets": "residuals_by_y",
}
_NETWORK_KEYS = {"inward": "hidden_weights", "outward": "output_weights"}
# The state keys that format 5 renamed, by model name.
_FORMAT_5_STATE_KEYS = {
    "auto-rank": {
        "item_facts": "item_statistics",
        "by_time": "is_temporal",
        "repeats": "allows_repeats",
        "levels": "quantiles",
        "strengths": "confidences",
        "names": "member_names",
        "members": "member_indices",
        "closeness": "is_similarity_feature",
        "weights": "fallback_weights",
        "blend/knees": "reranker/feature_scales",
        **{f"blend/{old}": f"reranker/{new}" for old, new in _NETWORK_KEYS.items()},
    },
    "bayesian-mf": {
        "time_kinds": "time_effect_types",
        "time_starts": "time_indptr",
        "user_noise": "user_noise_variances",
        "item_noise": "item_noise_multipliers",
        "last_time": "max_train_timestamp",
        "newcomer_biases": "cold_start_biases",
        "newcomer_factors": "cold_start_factors",
        "returner_shifts": "returning_user_offsets",
        "future_weights": "extrapolation_weights",
        "horizon": "validation_horizon",
        "baseline_item_levels": "baseline_item_intercepts",
    },
    "bpr": {"history_map": "fold_in_projection"},
    "co-clustering": {"interaction": "cocluster_offsets"},
    "ease": {"kept": "retained_items"},
    "ensemble-stack": {"activity_means": "meta_feature_means", "activity_sds": "meta_feature_sds"},
    "graph-filter": {"vectors": "eigenvectors", "degrees": "item_degrees"},
    "knn-baseline": _KNN_KEYS,
    "knn-basic": _KNN_KEYS,
    "knn-means": _KNN_KEYS,
    "recurrent": {**_NETWORK_KEYS, "direct": "skip_weights", "has_learnt": "is_trained"},
    "softmax-mf": {"history_map": "fold_in_projection"},
    "user-knn": {"lengths": "user_norms"},
}


def migrate_file(
    header: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return `header` and `arrays` with the current names for all but the models' own state.

    `format_version` is left as it was, for `migrate_model`.
    """
    if header["format_version"] >= 5:
        return header, arrays
    header = _rename_keys(header, _FORMAT_5_HEADER_KEYS)
    header["shared"] = _rename_keys(header["shared"], _FORMAT_5_SHARED_KEYS)
    for descriptors in (header["shared"], *(model["state"] for model in header["models"])):
        for descriptor in descriptors.values():
            if descriptor["kind"] == "groups":
                descriptor["kind"] = "csr"
    array_names = {
        f"shared.{old}{suffix}": f"shared.{new}{suffix}"
        for old, new in _FORMAT_5_SHARED_KEYS.items()
        for suffix in ("", ".starts", ".others", ".values")
    }
    return header, _rename_keys(arrays, array_names)


def migrate_model(
    format_version: int, model_name: str, params: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Upgrade the `params` and `state` of a built-in model without changing its predictions."""
    if format_version < 2:
        params, state = _migrate_to_format_2(model_name, params, state)
    if format_version < 3:
        state = _migrate_to_format_3(model_name, state)
    if format_version < 4:
        params, state = _migrate_to_format_4(model_name, params, state)
    if format_version < 5:
        state = _migrate_to_format_5(model_name, state)
    return params, state


def _rename_keys[T](mapping: Mapping[str, T], new_keys: Mapping[str, str]) -> dict[str, T]:
    return {new_keys.get(key, key): value for key, value in mapping.items()}


def _migrate_to_format_5(model_name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Rename the keys of `state`, including those of the models nested in it."""
    model_by_prefix = {"": model_name}
    if model_name == "auto":
        model_by_prefix["bayesian/"] = "bayesian-mf"
    if model_name == "auto-rank":
        model_by_prefix |= {f"{index}/": name for index, name in enumerate(state["names"].split())}
    new_keys = {
        prefix + old: prefix + new
        for prefix, name in model_by_prefix.items()
        for old, new in _FORMAT_5_STATE_KEYS.get(name, {}).items()
    }
    return _rename_keys(state, new_keys)


def _migrate_to_format_4(
    model_name: str, params: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Select the only variant that item-knn had, and copy the `reg` of ials into its state."""
    if model_name == "item-knn":
        return {**params, "neighbours": "history"}, state
    if model_name == "ials":
        return params, {**state, "reg": params["reg"]}
    members = state["names"].split() if model_name == "auto-rank" else []
    indices = [index for index, member in enumerate(members) if member == "ials"]
    return params, state | {f"{index}/reg": state[f"{index}-params/reg"] for index in indices}


def _migrate_to_format_3(model_name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Add the state for extrapolating in time, and drop the rankers' copies of shared data."""
    if model_name == "bayesian-mf":
        zero_baseline = dict.fromkeys(["baseline_user_bias", "baseline_item_levels"], np.zeros(1))
        return {
            **state,
            **zero_baseline,
            "future_weights": create_default_extrapolation_weights(),
            "horizon": 0.0,
        }
    if model_name == "auto":
        # In format 2, a pair after the last training time got four of the time-independent
        # corrections. If its user or item was unknown, the baseline got a weight of 0.2 instead.
        correction_weights = state.get("timeless/weights", np.zeros(5))[1:5]
        baseline = get_substate(state, "baseline")
        bayesian = _migrate_to_format_3("bayesian-mf", get_substate(state, "bayesian"))
        bayesian["future_weights"][:, 1:] = [0, 0.8, 0.2]
        bayesian["baseline_user_bias"] = baseline["user_bias"]
        bayesian["baseline_item_levels"] = baseline["offset"] + np.append(baseline["item_bias"], 0)
        return state | nest_states(bayesian=bayesian, future={"weights": correction_weights})
    if model_name in ("ease", "ials", "rp3beta"):
        retained = {key: state[key] for key in state if key not in ("popularity", "histories")}
        if model_name == "ease":
            retained["n_items"] = len(state["popularity"])
        return retained
    if model_name == "auto-rank":
        return _migrate_auto_rank_to_format_3(state)
    return state


def _migrate_auto_rank_to_format_3(state: dict[str, Any]) -> dict[str, Any]:
    """Express format 2's weighted sum of three members and popularity as a first stage.

    Popularity had the last weight, and becomes the first member.
    """
    member_names = ("ease", "ials", "rp3beta")
    members = {"0": {"item_scores": state["popularity"]}, "0-params": {"values": "raw"}}
    for index, name in enumerate(member_names, start=1):
        members[f"{index}"] = _migrate_to_format_3(name, get_substate(state, name))
        members[f"{index}-params"] = get_substate(state, f"{name}-params")
    return nest_states(**members) | {
        "names": " ".join(["popular", *member_names]),
        "members": np.arange(4),
        "decays": np.ones(4),
        "closeness": np.zeros(4, bool),
        "weights": np.roll(state["weights"], 1),
        "levels": state["levels"],
        "strengths": state["strengths"],
        "item_facts": np.zeros((0, 0), np.float32),
        "by_time": False,
        "repeats": False,
        "n_candidates": 0,
    }


def _migrate_to_format_2(
    model_name: str, params: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Add the parameters and state that format 2 introduced, with values that have no effect."""
    if model_name in ("svd-sgd", "svdpp", "nmf", "nmf-biased"):
        params = {**params, "rescale": False}
    if model_name in ("svd-als1", "svd-als2", "svdpp", "bayesian-mf"):
        state = {"cold_prediction": None, **state}
    if model_name in ("knn-basic", "knn-means", "knn-baseline"):
        state = {"x_offsets": np.zeros(0), **state}
    if model_name == "popular":
        state = {"item_scores": state["item_scores"], "unknown_score": state["lowest"]}
    if model_name == "bayesian-mf":
        state |= {
            "last_time": np.inf,  # No pair is later than this, so none is extrapolated.
            "newcomer_biases": np.zeros(2),
            "newcomer_factors": np.zeros((2, state["user_factors"].shape[1]), np.float32),
            "returner_shifts": np.zeros(len(state["user_bias"])),
        }
    return params, state
