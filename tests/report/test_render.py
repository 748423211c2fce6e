import base64
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import cfbench
from tests.report.helpers import MARKUP_LABELS


def test_html_has_every_section_and_no_absolute_path(results_directory):
    page = cfbench.write_report(results_directory).read_text("utf-8")
    for expected in [
        "The best single model of each column is in bold",
        "cold test rows",
        "members and weights",
        "top 10 of all unrated items",
        "A cold user has no history",
        "the fit diverged",
        "cross-validation inside train",
        "How to reproduce",
    ]:
        assert expected in page
    assert re.findall("<caption>(.*?)<", page) == ["train", "test"] * 8
    assert "private-directory" not in page
    images = [base64.b64decode(encoded) for encoded in re.findall('base64,([^"]+)', page)]
    texts = [" ".join(ElementTree.fromstring(image).itertext()) for image in images]
    assert all("<b>&$1$_" in text or "second" in text for text in texts)
    unwrapped = "".join("".join(texts).split())
    assert all(label.replace(" ", "") in unwrapped for label in MARKUP_LABELS)


def test_markdown_escapes_labels_and_links_distinct_image_files(results_directory):
    text = cfbench.write_report(results_directory, format="md").read_text("utf-8")
    tokens = [
        token
        for token in MarkdownIt("commonmark").enable("table").parse(text)
        if token.type == "inline"
    ]
    inline_tokens = [child for token in tokens for child in token.children]
    assert set(MARKUP_LABELS) <= {token.content for token in inline_tokens if token.type == "text"}
    assert not [
        token for token in inline_tokens if token.type in ("html_inline", "link_open", "em_open")
    ]
    images = [token.attrs["src"] for token in inline_tokens if token.type == "image"]
    assert len(images) > 9
    assert all((results_directory / image).is_file() for image in images)
    assert len(set(images)) == len(images)
    assert "report-figures/second-confusion-mode.png" in images


def compile_latex(path):
    options = ["-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
    compiled = subprocess.run(
        ["pdflatex", *options, path.name], cwd=path.parent, capture_output=True, errors="replace"
    )
    assert compiled.returncode == 0, compiled.stdout[-2000:]
    return compiled.stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_report_and_table_compile(results_directory):
    path = cfbench.write_report(results_directory, format="latex", metrics="rmse,mae,r2,ndcg")
    assert r"a\_b \& 50\%" in path.read_text("utf-8")
    compile_latex(path)
    assert (results_directory / "report.pdf").stat().st_size > 10_000
    document_path = results_directory / "paper.tex"
    document_path.write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}Text.\input{table}\input{datasets}\end{document}"
    )
    assert not re.search(r"Overfull|Float too large", compile_latex(document_path))
