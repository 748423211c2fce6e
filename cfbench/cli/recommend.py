"""`cfbench recommend`."""

from pathlib import Path
from typing import Annotated

from cfbench.cli import options
from cfbench.cli.options import create_flag, create_option
from cfbench.cli.saved_model import (
    load_model_with_plugins,
    validate_table_output,
    write_or_print_table,
)

_MAX_NAMED_USERS = 5  # Further users who get the fallback are only counted.


def recommend_items(
    saved: options.SavedModelArgument,
    user: Annotated[
        list[str] | None,
        create_option(
            "ID", "A user id. Repeat for several. By default, those in --history, or else all."
        ),
    ] = None,
    n: Annotated[int, create_option("N", "The number of items per user.", "-n")] = 10,
    history: options.HistoryOption = None,
    min_ratings: options.MinRatingsOption = 1,
    only: Annotated[
        Path | None, create_option("FILE", "Recommend only the items in this file.")
    ] = None,
    exclude: Annotated[
        Path | None, create_option("FILE", "Never recommend the items in this file.")
    ] = None,
    repeats: Annotated[
        bool | None,
        create_flag(
            "--repeats/--no-repeats",
            "Whether to include a user's seen items. By default, the setting of the fit.",
        ),
    ] = None,
    explain: Annotated[
        bool,
        create_flag("--explain", "Add the column `because`: the most influential history items."),
    ] = False,
    all_users: Annotated[
        bool,
        create_flag("--all-users", "Recommend for all known users as well as those in --history."),
    ] = False,
    items: options.ItemDetailsOption = None,
    output: options.OptionalTableOutputOption = None,
    plugins: options.PluginsOption = None,
    force: options.ForceFlag = False,
) -> None:
    """Recommend the top N items for each user."""
    from cfbench.api import open_listener
    from cfbench.serving.batch import build_recommendations_table
    from cfbench.serving.item_filters import build_candidate_mask

    input_paths = [saved, history, only, exclude, items]
    validate_table_output(output, input_paths, "user,rank,item,score,", force)
    recommender = load_model_with_plugins(saved, plugins)
    with open_listener(verbose=True) as listener:
        log_message = listener.log_message
        table, fallback_user_ids = build_recommendations_table(
            recommender,
            user or None,
            n,
            build_candidate_mask(recommender, min_ratings, only, exclude, warn=log_message),
            history=history,
            item_details=items,
            repeats=repeats,
            explain=explain,
            all_users=all_users,
            listener=listener,
        )
        if not recommender.model.tags.is_personal:
            log_message(f"{recommender.spec.name} is not personalised: each list is a fallback")
        for user_id in fallback_user_ids[:_MAX_NAMED_USERS]:
            log_message(
                f"User '{user_id}' is unknown, or the model cannot personalise their list: they "
                "get the fallback"
            )
        if (unnamed_count := len(fallback_user_ids) - _MAX_NAMED_USERS) > 0:
            log_message(f"The same applies to {unnamed_count:,} more")
    write_or_print_table(table, str(recommender), output, "recommendations")
