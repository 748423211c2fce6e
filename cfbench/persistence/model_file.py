"""The saved-model file: a JSON header and plain arrays. Loading never unpickles or imports."""

import hashlib
import json
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, override

import numpy as np
import pyarrow as pa

from cfbench._arrays import Array
from cfbench._io.files import format_path, validate_output_path
from cfbench._io.npz import CORRUPT_ARCHIVE_ERRORS, read_npz_arrays, read_npz_header, write_npz
from cfbench.config.experiment import ModelEntry
from cfbench.data.histories import Histories
from cfbench.data.id_map import IdMap
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.errors import InputError, prefix_errors
from cfbench.models import registry
from cfbench.models.base import BaseRecommender, Estimator
from cfbench.models.ensembles.fitted import EnsembleMember, FittedEnsemble
from cfbench.models.output_checks import RatingScale
from cfbench.models.scoring.base import Scorer
from cfbench.models.scoring.factory import create_scorer
from cfbench.models.spec import ModelSpec
from cfbench.persistence.migrations import FORMAT_VERSION, migrate_file, migrate_model
from cfbench.persistence.state_codec import (
    decode_state,
    decode_strings,
    encode_state,
    encode_strings,
)
from cfbench.persistence.table_schema import TableSchema
from cfbench.version import __version__

FORMAT_NAME = "cfbench-model"


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """The contents of a saved-model file.

    Attributes:
        spec: The model's name, class and parameters.
        model: The fitted model.
        user_map: The ids of its users.
        item_map: The ids of its items.
        histories: Each user's training events, with timestamps only if serving needs them.
        has_ratings: Whether `histories` has its values. If not, they are all 0.
        scale: The lowest and highest rating.
        dataset_name: The name of the training data set.
        schema: How the training table was read.
        member_specs: The spec of each member, if the model is an ensemble.
        repeats: Whether recommendations may include a user's seen items by default.
    """

    spec: ModelSpec
    model: BaseRecommender[Any]
    user_map: IdMap
    item_map: IdMap
    histories: Histories
    has_ratings: bool
    scale: RatingScale
    dataset_name: str
    schema: TableSchema
    member_specs: tuple[ModelSpec, ...]
    repeats: bool

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties, which a pickled copy rebuilds."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def user_ids(self) -> pa.StringArray:
        """The ids of the model's users, in index order."""
        return self.user_map.ids

    @property
    def item_ids(self) -> pa.StringArray:
        """The ids of the model's items, in index order."""
        return self.item_map.ids

    @cached_property
    def train(self) -> Ratings:
        """The training ratings, rebuilt from `histories`."""
        return _build_train_ratings(self.histories, self.user_map, self.item_map, self.scale)

    @cached_property
    def scorer(self) -> Scorer[Any]:
        """The model's scorer, for predictions and similar items."""
        return create_scorer(self.model, self.train, self.spec.clip)

    @cached_property
    def indexed_scorer(self) -> Scorer[Any]:
        """`scorer` with a retrieval index, which all requests for recommendations share."""
        return replace(self.scorer, retrieval_index=self.model.build_retrieval_index())


def _build_train_ratings(
    histories: Histories, user_map: IdMap, item_map: IdMap, scale: RatingScale
) -> Ratings:
    no_indices = np.zeros(0, np.int32)
    empty = Ratings(
        no_indices,
        no_indices,
        values=np.zeros(0),
        n_users=0,
        n_items=item_map.n_trained,
        scale=scale,
        is_implicit=histories.is_implicit,
        weight_unit=histories.weight_unit,
        item_map=item_map,
    )
    # An ensemble holds the result and may be pickled, so the loader cannot be a lambda.
    history_loader = partial(copy, histories)
    train = empty.replace_histories(histories)
    return replace(train, user_map=user_map, history_loader=history_loader)


def validate_save_request(
    specs: Mapping[str, ModelSpec], path: Path, *input_paths: Path, force: bool
) -> None:
    """Raise InputError unless the models in `specs`, keyed by label, can be saved to `path`.

    `path` must not be one of `input_paths`. Without `force`, it can only replace a saved model.
    """
    _reject_foreign_engines(specs)
    validate_output_path(path, *input_paths, is_replaceable=_is_saved_model, force=force)


def _is_saved_model(path: Path) -> bool:
    try:
        return bool(read_npz_header(path)["format"] == FORMAT_NAME)
    except CORRUPT_ARCHIVE_ERRORS:
        return False


def _reject_foreign_engines(specs: Mapping[str, ModelSpec]) -> None:
    for label, spec in specs.items():
        if spec.engine != "native":
            has_native_engine = issubclass(spec.model_class, Estimator)
            remedy = "Use `engine: native`" if has_native_engine else "Use a native model"
            raise InputError(
                f"{label} runs on {spec.engine.capitalize()}, whose objects cannot be saved "
                f"without pickle. {remedy}"
            )


def save_model(fitted_model: FittedModel, path: Path, force: bool) -> None:
    """Write `fitted_model` to `path` atomically. `force` allows replacing any other file."""
    specs, model = [fitted_model.spec, *fitted_model.member_specs], fitted_model.model
    validate_save_request({spec.name: spec for spec in specs}, path, force=force)
    arrays = encode_strings("user_ids", fitted_model.user_ids)
    arrays |= encode_strings("item_ids", fitted_model.item_ids)
    estimators: list[Any] = [model]
    if isinstance(model, FittedEnsemble):
        estimators = [model.ensemble, *(member.model for member in model.members)]
    models = []
    for index, (spec, estimator) in enumerate(zip(specs, estimators, strict=True)):
        with prefix_errors(f"{spec.name} cannot be saved"):
            state = encode_state(str(index), estimator.get_state(), arrays)
        models.append({"name": spec.name, "params": spec.params, "clip": spec.clip, "state": state})
    histories = fitted_model.histories
    values = histories.values if fitted_model.has_ratings else np.zeros(0)
    shared_state = {
        "histories": CsrMatrix(histories.starts, histories.items, values),
        "history_timestamps": histories.times,
        "is_implicit": histories.is_implicit,
        "may_have_duplicates": histories.may_have_duplicates,
        "weight_unit": histories.weight_unit,
        "repeats": fitted_model.repeats,
    }
    header = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "cfbench": __version__,
        "dataset_name": fitted_model.dataset_name,
        "scale": fitted_model.scale,
        "schema": fitted_model.schema.model_dump(mode="json"),
        "seed": model.seed,
        "shared": encode_state("shared", shared_state, arrays),
        "models": models,
    }
    write_npz(path, {**header, "checksum": _compute_checksum(header, arrays)}, arrays)


def load_model(path: Path) -> FittedModel:
    """Read a saved model of the current format or an older one.

    Raises:
        InputError: The file is missing, unreadable, damaged or of a newer format, or its model
            is not registered.
    """
    name = format_path(path)
    if not path.is_file():
        raise InputError(f"{name}: no such file")
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    try:
        with file:  # One descriptor for both reads, since a refit may replace `path` between them.
            header = read_npz_header(file)
            if header["format"] != FORMAT_NAME:
                raise ValueError(f"expected the format {FORMAT_NAME!r}, got {header['format']!r}")
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{name} has format {header['format_version']}, from a newer cfbench; "
                    "upgrade to load it"
                )
            arrays = read_npz_arrays(file)
        if header.pop("checksum") != _compute_checksum(header, arrays):
            raise ValueError("checksum mismatch")
        return _decode_model(*migrate_file(header, arrays))
    except InputError:
        raise
    except MemoryError as error:
        raise MemoryError(f"out of memory while loading {name}") from error
    except (*CORRUPT_ARCHIVE_ERRORS, IndexError, AttributeError) as error:
        raise InputError(
            f"{name} is damaged, or is not a model that `cfbench fit` saved ({error})"
        ) from None


def _decode_model(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> FittedModel:
    """Rebuild a model from a file's contents, and check that its arrays agree with its ids."""
    user_map, item_map = (IdMap(decode_strings(name, arrays)) for name in ("user_ids", "item_ids"))
    shared_state = decode_state("shared", header["shared"], arrays)
    histories = _decode_histories(shared_state, len(user_map), len(item_map))
    specs, estimators = [], []
    for index, record in enumerate(header["models"]):
        name = registry.resolve_registered_name(record["name"])
        state = decode_state(str(index), record["state"], arrays)
        params, state = migrate_model(header["format_version"], name, record["params"], state)
        entry = {"name": name, "params": params, "clip": record["clip"]}
        specs.append(ModelSpec.from_entry(ModelEntry.from_raw(entry, "the saved model")))
        _reject_foreign_engines({name: specs[-1]})
        estimators.append(specs[-1].build_model(int(header["seed"])))
        estimators[-1].set_state(state, len(user_map), len(item_map))
    low, high = map(float, header["scale"])
    model, *member_models = estimators
    if member_models:
        clips = [spec.clip for spec in specs[1:]]
        members = list(map(EnsembleMember, member_models, clips, strict=True))
        train = _build_train_ratings(histories, user_map, item_map, (low, high))
        model = FittedEnsemble(model, members, train)
    if not isinstance(model, BaseRecommender):
        raise ValueError(f"expected a model that can predict, got {type(model).__name__}")
    return FittedModel(
        spec=specs[0],
        model=model,
        user_map=user_map,
        item_map=item_map,
        histories=histories,
        has_ratings=bool(len(shared_state["histories"].values)),
        scale=(low, high),
        dataset_name=str(header["dataset_name"]),
        schema=TableSchema.model_validate(header["schema"]),
        member_specs=tuple(specs[1:]),
        repeats=bool(shared_state.get("repeats")),
    )


def _decode_histories(shared_state: Mapping[str, Any], n_users: int, n_items: int) -> Histories:
    """Rebuild and validate the training histories. Older formats lack the optional keys."""
    events, timestamps = shared_state["histories"], shared_state.get("history_timestamps")
    if timestamps is not None and timestamps.shape != events.others.shape:
        raise ValueError(
            f"history_timestamps has shape {timestamps.shape}; expected {events.others.shape}"
        )
    events.validate_structure(n_users, n_items)
    return Histories(
        events.starts,
        events.others,
        values=events.values if len(events.values) else np.zeros(len(events.others)),
        times=timestamps,
        is_implicit=bool(shared_state.get("is_implicit")),
        may_have_duplicates=bool(shared_state.get("may_have_duplicates")),
        weight_unit=shared_state.get("weight_unit"),
    )


def _compute_checksum(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    """Hash `header` with each array's name, dtype and shape. The zip's CRCs cover the bytes."""
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    return hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode()).hexdigest()
