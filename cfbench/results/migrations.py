"""Migration of a parsed run.json from an older format to the one in `results.schema`."""

import copy
from collections.abc import Iterator
from typing import Any

FORMAT_VERSION = 5

# Old key to new key, by the path of the objects that hold it. A path has the old keys of its
# ancestors, so each one comes before its parent. `*` stands for every element or value.
_FORMAT_5_RENAMES = {
    "data": {
        "place": "index",
        "ratings": "event_count",
        "pairs": "pair_count",
        "users": "user_count",
        "items": "item_count",
        "dropped": "dropped_counts",
    },
    "split.rows.*.lists": {
        "users": "user_count",
        "cold_users": "cold_user_count",
        "relevant_items": "relevant_item_count",
        "unlistable_items": "cold_item_count",
    },
    "split.rows.*.filter.retained.*": {
        "events": "event_count",
        "users": "user_count",
        "items": "item_count",
    },
    "split.rows.*.filter": {"dropped": "dropped_counts", "retained": "retained_counts"},
    "split.rows.*": {
        "cold_users": "cold_user_row_count",
        "cold_items": "cold_item_row_count",
        "cold": "cold_row_count",
        "lists": "ranking_counts",
    },
    "models.*.fits.*": {
        "chosen": "best_params",
        "trials": "trial_count",
        "edges": "boundary_labels",
        "in_sample": "in_sample_part",
    },
    "models.*": {
        "ensemble": "is_ensemble",
        "blend": "is_blend",
        "parts": "predicted_parts",
        "lists": "has_ranking_metrics",
    },
    "winner": {"trial": "index"},
    "": {
        "finished": "finished_at",
        "files": "output_hashes",
        "winner": "best_trial",
        "test": "test_scores",
        "advice": "diagnostics",
    },
}


def migrate_record(stored_record: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `stored_record` in the current format, with its own `format_version`."""
    record = copy.deepcopy(stored_record)
    if record["format_version"] < 2:
        _migrate_to_format_2(record)
    if record["format_version"] < 3:
        _migrate_to_format_3(record)
    if record["format_version"] < 4:
        _migrate_to_format_4(record)
    if record["format_version"] < 5:
        _migrate_to_format_5(record)
    return record


def _migrate_to_format_2(record: dict[str, Any]) -> None:
    """Add what format 1 implied or did not record.

    Every model had every score, and `ranking` had one `k` and an explicit `relevant`.
    """
    experiment, splits = record["experiment"], record["split"]["rows"]
    if ranking := experiment.get("ranking"):
        ranking["k"] = [ranking["k"]]
        for split in splits:
            split["relevant"] = ranking["relevant"]
    for model in record.get("models", []):
        model["parts"] = [part for part in ("train", "cv", "test") if splits[0][part]]
        model |= {"lists": bool(ranking), "used_times": None, "remarks": []}
    record["data"]["place"] = 0
    record["plugins"] = {m["name"]: [] for m in experiment["models"] if ":" in m["name"]}
    if record["kind"] == "tune":
        record["used_times"] = None


def _migrate_to_format_3(record: dict[str, Any]) -> None:
    """Add what format 2 implied: searches were cross-validated, and no history had cv rows."""
    models = record.get("models", [])
    for search in filter(None, [record.get("search"), *(model["tune"] for model in models)]):
        search["validation"] = f"{search['folds']}-fold cross-validation inside train"
    for model in models:
        model["ignored_history"] = False


def _migrate_to_format_4(record: dict[str, Any]) -> None:
    """Tag blends, and derive the count of distinct pairs. An unknown count becomes None.

    Format 3 also recorded 0 filtered rows for a temporal split, whatever its filter dropped.
    """
    for model in record.get("models", []):
        model["blend"] = model["name"] in ("auto", "auto-rank")
    data, experiment, last_split = record["data"], record["experiment"], record["split"]["rows"][-1]
    data["pairs"] = data["ratings"]
    if "repeats_left_out" not in last_split:
        return  # Repeats were merged, and rows filtered, before the split.
    [data_settings], split_settings = experiment["data"], experiment["split"]
    min_ratings = max(data_settings.get(f"min_{entity}_ratings", 1) for entity in ("user", "item"))
    is_filtered_per_fold = split_settings["kind"] == "temporal" and min_ratings > 1
    if is_filtered_per_fold:
        data["dropped"]["filtered"] = None
    # The last fold's parts hold each pair once, unless repeats are scored.
    pair_count = sum(last_split[part] for part in ("train", "cv", "test"))
    has_all_rows = last_split["fold"] == split_settings.get("folds", 1) - 1
    scores_repeats = (experiment.get("ranking") or {}).get("repeats")
    is_exact = has_all_rows and not scores_repeats and not is_filtered_per_fold
    data["pairs"] = pair_count if is_exact else None


def _migrate_to_format_5(record: dict[str, Any]) -> None:
    """Rename the keys in `_FORMAT_5_RENAMES`, and mark the hash of the ids as unknown."""
    record["data"]["id_hash"] = None
    for path, new_keys in _FORMAT_5_RENAMES.items():
        for parent in _iter_objects(record, path.split(".") if path else []):
            for old_key in new_keys.keys() & parent.keys():
                parent[new_keys[old_key]] = parent.pop(old_key)


def _iter_objects(node: Any, keys: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects at the path `keys` below `node`.

    Absent keys and values of other types are skipped, and left for validation to report.
    """
    if keys and isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if keys[0] in ("*", key):
                yield from _iter_objects(child, keys[1:])
    elif isinstance(node, dict):
        yield node
