"""Loading a saved model and writing its output, for `predict`, `recommend` and `similar`."""

from pathlib import Path
from typing import TYPE_CHECKING

from cfbench._formatting.console import print_message, print_tables
from cfbench._formatting.tables import Cell, Table, make_count_cell, make_number_cell
from cfbench._io.files import validate_output_path

if TYPE_CHECKING:
    import pyarrow as pa

    from cfbench.serving.recommender import Recommender


def load_model_with_plugins(model_path: Path, plugins: list[str] | None) -> Recommender:
    """Register each of `plugins`, given as MODULE:CLASS, and load the model."""
    from cfbench import api
    from cfbench.models import registry

    for plugin in plugins or []:
        registry.register(plugin, registry.find_model_class(plugin, [Path.cwd()]))
    recommender = api.load(model_path)
    print_message(f"Model: {model_path} ({recommender})")
    return recommender


def validate_table_output(
    output_path: Path | None, input_paths: list[Path | None], header: str, force: bool
) -> None:
    """Raise InputError if `output_path` is an input or cannot be written.

    Without `force`, it can only replace a table whose columns start with `header`.
    """
    from cfbench.data.writers import make_header_matcher

    if output_path:
        validate_output_path(
            output_path,
            *filter(None, input_paths),
            is_replaceable=make_header_matcher(header),
            force=force,
        )


def write_or_print_table(
    table: pa.Table, title: str, output_path: Path | None, row_label: str
) -> None:
    """Write `table` to `output_path` and report its rows as `row_label`, or else print it."""
    from cfbench.data.writers import write_tables

    if output_path:
        write_tables([table], output_path, escape_formulas=True)
        print_message(f"Wrote {len(table):,} {row_label} to {output_path}")
        return
    rows = [list(map(_make_cell, row)) for row in zip(*table.to_pydict().values(), strict=True)]
    print_tables([Table(title, table.column_names, rows)])


def _make_cell(value: str | float) -> Cell:
    if isinstance(value, bool):
        return Cell("yes" if value else "")
    if isinstance(value, str):
        return Cell(value)
    return make_count_cell(value) if isinstance(value, int) else make_number_cell(value)
