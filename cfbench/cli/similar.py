"""`cfbench similar`."""

from typing import Annotated

from cfbench.cli import options
from cfbench.cli.options import create_option
from cfbench.cli.saved_model import (
    load_model_with_plugins,
    validate_table_output,
    write_or_print_table,
)


def find_similar_items(
    saved: options.SavedModelArgument,
    item: Annotated[
        list[str] | None,
        create_option("ID", "An item id. Repeat for several. By default, every item."),
    ] = None,
    n: Annotated[int, create_option("N", "The number of neighbours per item.", "-n")] = 10,
    min_ratings: options.MinRatingsOption = 1,
    items: options.ItemDetailsOption = None,
    output: options.OptionalTableOutputOption = None,
    plugins: options.PluginsOption = None,
    force: options.ForceFlag = False,
) -> None:
    """List the N most similar items for each item."""
    from cfbench.api import open_listener
    from cfbench.serving.batch import build_similar_items_table
    from cfbench.serving.item_filters import build_candidate_mask

    validate_table_output(output, [saved, items], "item,rank,similar,score,", force)
    recommender = load_model_with_plugins(saved, plugins)
    with open_listener(verbose=True) as listener:
        allowed_mask = build_candidate_mask(recommender, min_ratings)
        table = build_similar_items_table(
            recommender, item or None, n, allowed_mask, items, listener
        )
    write_or_print_table(table, str(recommender), output, "similar items")
