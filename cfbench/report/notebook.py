"""Rendering of tables as an HTML fragment, for the output of a notebook cell."""

from collections.abc import Iterable

from cfbench._formatting.tables import Table
from cfbench.report.document import MainTable
from cfbench.report.templating import create_environment


def format_html_fragment(blocks: Iterable[Table | MainTable], note: str = "") -> str:
    """Render the non-empty `blocks` as the HTML report does, but with no script or page style."""
    template = create_environment("html").get_template("notebook.html.j2")
    return template.render(blocks=list(filter(None, blocks)), note=note)
