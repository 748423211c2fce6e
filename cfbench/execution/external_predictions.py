"""Matching another tool's predictions to the rows of a split."""

import numpy as np

from cfbench._arrays import FloatArray, IntArray
from cfbench.config.data import DataSettings
from cfbench.data.dataset import Dataset
from cfbench.data.duplicates import compute_pair_keys
from cfbench.data.id_map import IdMap
from cfbench.data.readers.reader import load_records
from cfbench.errors import InputError
from cfbench.splitting.splitters import SCORED_PARTS, SplitRows

# "rating" is omitted: such files often have the true rating under that name too.
_PREDICTION_COLUMN_NAMES = (
    "prediction", "predictions", "predicted", "predictedrating", "pred", "est", "estimate", "score"
)  # fmt: skip


def read_predictions(
    settings: DataSettings, dataset: Dataset, split_rows: SplitRows
) -> dict[str, FloatArray]:
    """Read the file at `settings.path`, and return its predictions for `split_rows`, by part.

    The result always has "test". It has "cv" if the file has any cv pair, and "train" if the file
    has every train pair exactly once.

    Raises:
        InputError: If a pair of a returned part is missing from the file, or repeated in it.
    """
    try:
        records = load_records(
            settings.path, settings, "user", "item", "rating", rating=_PREDICTION_COLUMN_NAMES
        )
    except InputError as error:
        raise InputError(
            f"{error}\nA file of predictions needs the columns user, item and prediction. Under "
            "`params`, `columns` takes other names for those three"
        ) from None
    users = IdMap(dataset.user_ids).get_indices(records.user_ids)[records.user_indices]
    items = IdMap(dataset.item_ids).get_indices(records.item_ids)[records.item_indices]
    file_keys = np.where((users >= 0) & (items >= 0), compute_pair_keys(users, items), -1)
    order = np.argsort(file_keys)
    file_keys = file_keys[order]

    def reject_rows(part: str, invalid_rows: IntArray, problem: str) -> None:
        if n_invalid := len(invalid_rows):
            user = dataset.user_ids[dataset.user_indices[invalid_rows[0]]]
            item = dataset.item_ids[dataset.item_indices[invalid_rows[0]]]
            raise InputError(
                f"{records.source_name}: {n_invalid:,} of the {len(getattr(split_rows, part)):,} "
                f"{part} pairs {'is' if n_invalid == 1 else 'are'} {problem}, such as user "
                f"'{user}' with item '{item}'. Predict each pair of {part}.csv once, from "
                "`cfbench data split` with this experiment and seed, and keep the ids as text"
            )

    predictions = {}
    for part in ("test", "cv", "train"):
        rows = getattr(split_rows, part)
        expected_keys = compute_pair_keys(dataset.user_indices[rows], dataset.item_indices[rows])
        first_matches = np.searchsorted(file_keys, expected_keys)
        match_counts = np.searchsorted(file_keys, expected_keys, "right") - first_matches
        if {"test": True, "cv": match_counts.any(), "train": (match_counts == 1).all()}[part]:
            reject_rows(part, rows[match_counts == 0], "missing")
            reject_rows(part, rows[match_counts > 1], "repeated")
            predictions[part] = records.values[order[first_matches]]
    return {part: predictions[part] for part in SCORED_PARTS if part in predictions}
