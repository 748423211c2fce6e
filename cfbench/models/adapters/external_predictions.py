"""A model whose predictions or lists are read from files that another tool wrote."""

from contextlib import suppress
from pathlib import Path
from typing import override

from pydantic import Field

from cfbench.config.data import DataSettings
from cfbench.data.readers.column_mapping import ColumnSpec, normalize_name
from cfbench.data.readers.format_detection import open_table_path
from cfbench.errors import InputError
from cfbench.models.base import Estimator, Parameters
from cfbench.models.tags import Tags


class PredictionColumns(Parameters):
    """The file's columns, by role. An unset one is detected."""

    user: str | None = Field(default=None, description="a column name, or a position from 1")
    item: str | None = Field(default=None, description="a column name or position")
    prediction: str | None = Field(default=None, description="a column name or position")
    rank: str | None = Field(default=None, description="a column name or position, for lists")


class ExternalPredictionsParameters(Parameters):
    path: Path = Field(description="the file; {data}, {seed} and {fold} are replaced per split")
    columns: PredictionColumns = Field(default_factory=PredictionColumns)
    encoding: str | None = Field(default=None, description="the file's encoding, if not UTF-8")


class ExternalPredictions(Estimator[ExternalPredictionsParameters]):
    """Another tool's predictions or lists for the rows that `cfbench data split` wrote.

    The file has a user, an item and a prediction for every test row. If it covers the cv rows too,
    it can be a member of an ensemble. A file with the columns user, rank and item holds lists
    instead. Ranks are integers from 1, and an omitted rank counts as a miss.
    """

    Params = ExternalPredictionsParameters

    @classmethod
    @override
    def resolve_tags(cls, params: ExternalPredictionsParameters) -> Tags:
        return Tags(gives_ratings=params.columns.rank is None, takes_history=True)

    def has_recommendations(self, dataset_name: str, fold: int) -> bool:
        """Return whether the file has a `rank` column, and `columns.prediction` is unset."""
        settings = self.build_data_settings(dataset_name, fold)
        column_spec = ColumnSpec(["user", "item"])
        with suppress(InputError):  # The error is raised again when the file is read.
            header = open_table_path(settings.path, settings.encoding, column_spec).header or []
            return "rank" in map(normalize_name, header) and not self.params.columns.prediction
        return False

    def build_data_settings(self, dataset_name: str, fold: int) -> DataSettings:
        """Return the settings that read one split's file, with its values in the rating role."""
        path, columns = str(self.params.path), self.params.columns
        substitutions = {"{seed}": self.seed, "{fold}": fold, "{data}": dataset_name}
        for placeholder, value in substitutions.items():
            path = path.replace(placeholder, str(value))
        value_column = columns.rank or columns.prediction
        column_by_role = {"user": columns.user, "item": columns.item, "rating": value_column}
        named_columns = {role: name for role, name in column_by_role.items() if name}
        raw_settings = {"path": path, "columns": named_columns, "encoding": self.params.encoding}
        return DataSettings.from_raw(raw_settings, "predictions: params")
