"""`cfbench fit`."""

from pathlib import Path
from typing import Annotated

from cfbench.cli import options
from cfbench.cli.file_options import add_file_options
from cfbench.cli.options import create_flag, create_option


@add_file_options
def fit_and_save_model(
    model: options.ModelArgument,
    output: Annotated[Path, options.create_output_option("The file to save the model to.")],
    config: options.ConfigOption = None,
    data: options.DataOption = None,
    param: Annotated[
        list[str] | None, create_option("NAME=VALUE", "Set a model parameter. Repeat for several.")
    ] = None,
    repeats: Annotated[
        bool | None,
        create_flag(
            "--repeats/--no-repeats",
            "Whether recommendations may include a user's seen items. By default, the "
            "experiment's `ranking.repeats`, or else what `init` would set.",
        ),
    ] = None,
    jobs: options.JobsOption = None,
    force: options.ForceFlag = False,
    *,
    data_options: dict[str, object],
) -> None:
    """Fit one model on all the data, and save it."""
    from cfbench import api
    from cfbench._formatting.console import print_message
    from cfbench.config.yaml_loader import parse_yaml

    raw_params = options.parse_param_options(
        param,
        usage="NAME=VALUE, such as n_factors=20",
        duplicate_hint="`cfbench tune` compares values",
        is_list=False,
    )
    # Values are YAML, as in an experiment file, so [a, b] is a list.
    params = {name: parse_yaml(text, f"--param {name}") for name, text in raw_params.items()}
    recommender = api.fit(
        model,
        config=config,
        data=data,
        reading=data_options,
        params=params,
        repeats=repeats,
        jobs=jobs,
        save_to=output,
        force=force,
        verbose=True,
    )
    if recommender.spec.tags.gives_ratings:
        print_message(
            "This model predicts ratings. For top-N lists, `cfbench fit auto-rank` is far better."
        )
    names = dict.fromkeys(spec.name for spec in (recommender.spec, *recommender.member_specs))
    plugin_options = [word for name in names if ":" in name for word in ("--plugin", name)]
    next_command = options.format_command_line(
        "recommend", output, *plugin_options, "-o", "top.csv"
    )
    print_message(f"Wrote {output}\nNext:\n  {next_command}")
