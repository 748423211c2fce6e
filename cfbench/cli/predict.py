"""`cfbench predict`."""

from pathlib import Path
from typing import Annotated

from cfbench.cli import options
from cfbench.cli.file_options import parse_columns_option
from cfbench.cli.options import create_argument, create_option
from cfbench.cli.saved_model import (
    load_model_with_plugins,
    validate_table_output,
    write_or_print_table,
)


def predict_pairs(
    saved: options.SavedModelArgument,
    pairs: Annotated[
        Path, create_argument("PAIRS", "A table of (user, item) pairs, in any supported format.")
    ],
    output: options.TableOutputOption,
    columns: Annotated[
        str | None, create_option("USER,ITEM[,TIME]", "Column names or 1-based positions.")
    ] = None,
    encoding: options.EncodingOption = None,
    history: options.HistoryOption = None,
    plugins: options.PluginsOption = None,
    force: options.ForceFlag = False,
) -> None:
    """Predict a rating for each (user, item) pair in a file."""
    from cfbench.api import open_listener
    from cfbench.serving.batch import build_predictions_table

    validate_table_output(output, [saved, pairs, history], "user,item,prediction", force)
    data_options: dict[str, object] = {"encoding": encoding} if encoding else {}
    if columns is not None:
        data_options["columns"] = parse_columns_option(columns, ("user", "item"), ("time",))
    recommender = load_model_with_plugins(saved, plugins)
    with open_listener(verbose=True) as listener:
        table = build_predictions_table(
            recommender, pairs, history=history, data_options=data_options, listener=listener
        )
    write_or_print_table(table, str(recommender), output, "predictions")
