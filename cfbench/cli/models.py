"""`cfbench models`."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cfbench._formatting.tables import Cell, Table, format_config_value
from cfbench.cli.options import create_argument
from cfbench.errors import InputError

_CAPABILITY_LEGEND = (
    "Capabilities: predicts ratings, accepts a new history, finds similar items, uses times."
)


def show_models(
    name: Annotated[
        str | None, create_argument("NAME", "Show this model's formula and parameters.")
    ] = None,
) -> None:
    """List the available models, or describe one."""
    from cfbench._formatting.console import print_tables
    from cfbench.models import registry
    from cfbench.models.spec import get_class_tags

    if name is None:
        rows = list(map(_build_summary_row, registry.list_model_names()))
        headers = ["name", "capabilities", "Surprise class", "prediction"]
        note = f"{_CAPABILITY_LEGEND} `cfbench models NAME` shows a model's formula and parameters."
        print_tables([Table("Models", headers, rows, note)])
        return
    model_class = registry.adapt_model_class(registry.find_model_class(name, [Path.cwd()]))
    print(f"{name}\n\n{inspect.getdoc(model_class)}")
    tags = get_class_tags(model_class)
    capabilities = ", ".join(
        f"{capability}: {'yes' if is_supported else 'no'}"
        for capability, is_supported in _get_capabilities(model_class).items()
    )
    print(f"\n{capabilities}. {_CAPABILITY_LEGEND}")
    if tags.surprise_class:
        print(f"\nOn the surprise engine: {tags.surprise_class}")
    rows = list(_iter_parameter_rows(model_class, tags.search_space))
    lambda_names = " and ".join(tags.lambda_names)
    headers = ["name", "default", "search space", "description"]
    note = lambda_names and f"--lambda-grid searches {lambda_names}."
    if rows:
        print_tables([Table("Parameters", headers, rows, note)])
    else:
        print("\nIt has no parameters.")


def _build_summary_row(name: str) -> list[Cell]:
    """Return the name, capabilities, Surprise class and first docstring line of a model."""
    from cfbench.models import registry
    from cfbench.models.spec import get_class_tags

    try:
        model_class = registry.adapt_model_class(registry.find_model_class(name))
    except InputError as error:  # One broken plug-in must not hide the other models.
        return [Cell(name), Cell(""), Cell(""), Cell(str(error))]
    summary = (inspect.getdoc(model_class) or "").partition("\n")[0]
    surprise_class = get_class_tags(model_class).surprise_class or ""
    capabilities = _get_capabilities(model_class)
    supported = " ".join(key for key, is_supported in capabilities.items() if is_supported)
    return [Cell(name), Cell(supported), Cell(surprise_class), Cell(summary)]


def _get_capabilities(model_class: Any) -> dict[str, bool]:
    """Return what `model_class` supports with its default parameters."""
    from cfbench.models.spec import get_class_tags

    tags = get_class_tags(model_class)
    # A Surprise class has no Params, and a required parameter has no default.
    with suppress(AttributeError, ValueError):
        tags = model_class.resolve_tags(model_class.Params())
    return {
        "ratings": tags.gives_ratings,
        "history": tags.takes_history and tags.is_personal,
        "similar": tags.finds_similar,
        "times": tags.uses_times,
    }


def _iter_parameter_rows(model_class: Any, search_space: Any) -> Iterator[list[Cell]]:
    for name, default, description in _iter_parameters(model_class):
        values = search_space.get(name, ())
        if isinstance(values, tuple):
            searched = ", ".join(map(format_config_value, values))
        else:
            searched = f"{format_config_value(values.low)} to {format_config_value(values.high)}"
        yield [Cell(name), Cell(format_config_value(default)), Cell(searched), Cell(description)]


def _iter_parameters(model_class: Any) -> Iterator[tuple[str, object, str]]:
    """Return the name, default value and description of each parameter of `model_class`."""
    from cfbench.models import registry

    if registry.is_surprise_class(model_class):
        from cfbench.models.adapters.surprise_arguments import get_configurable_defaults

        defaults = get_configurable_defaults(model_class)
        return ((name, default, "") for name, default in defaults.items())
    return model_class.Params.iter_field_descriptions()  # type: ignore[no-any-return]
