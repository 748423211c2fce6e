"""The `cfbench` command. Each module parses one command, calls the library and prints the result.

Commands import the library inside their functions, so that `--help` loads no numerical library.
"""

import gc
import io
import os
import sys
from collections import defaultdict
from typing import Annotated, Any, NoReturn, override

import typer
from typer.core import TyperGroup

from cfbench.cli import data, fit, init, models, predict, recommend, report, run, similar, tune
from cfbench.errors import ClusterError, InputError, ModelError, reject_surrogates
from cfbench.version import __version__

EXIT_MODEL_FAILED, EXIT_INVALID_INPUT, EXIT_INTERRUPTED = 1, 2, 130

_RESUME_HINT = "For run and tune, --resume skips the completed tasks."
_COMMANDS_BY_SECTION: dict[str, dict[str, Any]] = {
    "Run experiments": {
        "run": run.run_experiment,
        "tune": tune.tune_model,
        "report": report.write_report,
    },
    "Get started": {"init": init.write_starter_files, "models": models.show_models},
    "Use a model": {
        "fit": fit.fit_and_save_model,
        "predict": predict.predict_pairs,
        "recommend": recommend.recommend_items,
        "similar": similar.find_similar_items,
    },
}


class _SectionedGroup(TyperGroup):
    """Lists the commands in plain-text help under the heading in their `rich_help_panel`."""

    @override
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows_by_section = defaultdict(list)
        for name, command in self.commands.items():
            row = (name.ljust(9), command.get_short_help_str(formatter.width - 15))
            rows_by_section[getattr(command, "rich_help_panel", "")].append(row)
        for section, rows in rows_by_section.items():
            with formatter.section(section):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_SectionedGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _section, _commands in _COMMANDS_BY_SECTION.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_section)(_command)
app.add_typer(data.app, name="data", rich_help_panel="Get started")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cfbench {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Run collaborative-filtering experiments from a YAML file.

    Start with `cfbench init`, then `cfbench run configs/champaign.yaml`.
    """


def run_command(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit status. Expected errors print without a traceback."""
    try:
        with reject_surrogates():
            app(arguments, prog_name="cfbench")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except (InputError, ModelError, ClusterError, OSError, MemoryError) as error:
        from cfbench._formatting.console import print_message

        if isinstance(error, OSError | MemoryError):
            print_message(f"Error: {str(error) or 'out of memory'}")
            print_message(f"Earlier results are intact. {_RESUME_HINT}")
        else:
            print_message(f"Error: {error}")
        return EXIT_INVALID_INPUT if isinstance(error, InputError) else EXIT_MODEL_FAILED
    return 0


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv`, and exit."""
    # Fits limit BLAS to one thread, so starting its thread pools would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"  # Accelerate has no other limit before macOS 15.
    # Importing the numerical libraries allocates many objects and creates no garbage.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = run_command()
    if status == EXIT_INTERRUPTED:
        print(f"Interrupted. {_RESUME_HINT}", file=sys.stderr)
        os._exit(status)  # Do not wait for a thread that is inside a native call.
    gc.freeze()  # Skip the garbage collection at shutdown.
    sys.exit(status)
