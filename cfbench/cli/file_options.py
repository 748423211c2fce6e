"""The options that describe a data file, and their conversion to keys of a `data` section."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any

from cfbench.cli.options import EncodingOption, create_option, split_comma_separated
from cfbench.errors import InputError


def _parse_file_options(
    columns: Annotated[
        str | None,
        create_option(
            "USER,ITEM,RATING[,TIME[,EVENT]]",
            "Column names or 1-based positions, with null for an absent column. Common names are "
            "detected.",
        ),
    ] = None,
    encoding: EncodingOption = None,
    layout: Annotated[
        str | None,
        create_option(
            "matrix|lists|sequences",
            "For a file with one row per user: a user-by-item matrix, item lists, or item lists "
            "in chronological order.",
        ),
    ] = None,
    feedback: Annotated[
        str | None,
        create_option("implicit", "The rows are implicit feedback, such as clicks or purchases."),
    ] = None,
    events: Annotated[
        list[str] | None,
        create_option("TYPE=WEIGHT,...", "The weight of each event type, such as view=1,cart=3."),
    ] = None,
    scale: Annotated[
        str | None, create_option("LOW,HIGH", "The minimum and maximum rating.")
    ] = None,
    min_rating: Annotated[
        str | None, create_option("RATING", "Keep the ratings from this one up, as interactions.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        create_option("VALUE,...", 'Values that mean "not rated", such as 0 or -1.'),
    ] = None,
    missing_ids: Annotated[
        list[str] | None,
        create_option("ID,...", "Drop the rows of these users or items, such as 0 or guest."),
    ] = None,
    date_format: Annotated[
        str | None,
        create_option("FORMAT", "A strptime format such as %d/%m/%Y, or a unit such as days."),
    ] = None,
    time_outliers: Annotated[
        str | None, create_option("keep", "Accept outlying timestamps.")
    ] = None,
    invalid: Annotated[
        str | None, create_option("drop", "Drop invalid rows instead of failing.")
    ] = None,
) -> dict[str, object]:
    """Return the options that are set, as keys of a `data` section.

    `add_file_options` copies this signature, so each parameter is a command-line option.
    """
    if scale is not None and scale.count(",") != 1:
        raise InputError(f"--scale: expected LOW,HIGH, such as 1,5, got '{scale}'")
    weights = [entry.rpartition("=") for entry in split_comma_separated(events)]
    if not all(event_type and weight for event_type, _, weight in weights):
        raise InputError("--events: expected TYPE=WEIGHT,..., such as view=1,purchase=10")
    feedback = feedback or ("implicit" if events else None)
    is_implicit = feedback == "implicit" or layout in ("lists", "sequences")
    required = ("user", "item") if is_implicit else ("user", "item", "rating")
    optional = ("rating", "time", "event")[len(required) - 2 :]
    settings = {
        "columns": columns is not None and parse_columns_option(columns, required, optional),
        "encoding": encoding,
        "layout": layout,
        "feedback": feedback,
        "events": {event_type.strip(): weight for event_type, _, weight in weights},
        "scale": scale and split_comma_separated([scale]),
        "min_rating": min_rating,
        "missing": split_comma_separated(missing),
        "missing_ids": split_comma_separated(missing_ids),
        "date_format": date_format,
        "time_outliers": time_outliers,
        "invalid": invalid,
    }
    return {key: value for key, value in settings.items() if value}


def parse_columns_option(
    option_value: str, required_roles: Sequence[str], optional_roles: Sequence[str]
) -> dict[str, str]:
    """Return the column for each role that `option_value`, the text of --columns, lists."""
    names, roles = split_comma_separated([option_value]), [*required_roles, *optional_roles]
    if not len(required_roles) <= len(names) <= len(roles) or not all(names):
        optional = "".join(f"[,{role}" for role in optional_roles) + "]" * len(optional_roles)
        usage = (",".join(required_roles) + optional).upper()
        raise InputError(f"--columns: expected {usage}, got '{option_value}'")
    return dict(zip(roles, names, strict=False))


def add_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the file options to `command`, which receives them parsed, as `data_options`."""
    file_parameters = inspect.signature(_parse_file_options).parameters
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in {**inspect.signature(command).parameters, **file_parameters}.values()
        if parameter.name != "data_options"
    ]

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        file_arguments = {name: arguments.pop(name) for name in file_parameters}
        command(**arguments, data_options=_parse_file_options(**file_arguments))

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
