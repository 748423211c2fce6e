"""The Jinja environment of the report's templates."""

import re
import textwrap
from functools import partial

import jinja2

from cfbench._formatting.text import escape_latex, escape_markdown, escape_unprintable
from cfbench.report import latex

# A date, with its time and the "to" of a range, so that a range wraps to at most two lines.
_DATE_PATTERN = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9]{2})?(?: to\b)?)")


def create_environment(output_format: str) -> jinja2.Environment:
    """Return an environment with the templates' filters, which escapes text for "html"."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cfbench.report"),
        autoescape=output_format == "html",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        get_type_name=lambda block: type(block).__name__,
        escape_markdown=escape_markdown,
        escape_latex=escape_latex,
        escape_unprintable=escape_unprintable,
        format_tabular=latex.format_tabular,
        format_scaled_tables=latex.format_scaled_tables,
        split_dates=_DATE_PATTERN.split,
        wrap_line=partial(textwrap.wrap, width=100, drop_whitespace=False),
    )
    return environment
