"""Executed notebooks as web pages that need no network: the equations become MathML."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from fedlib.report.export import as_markdown

STYLE = """<style>
main { max-width: 76em; margin: auto; }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math",
       "DejaVu Math TeX Gyre", "Noto Sans Math", math; }
math[display="block"] { margin: 1em 0; font-size: 115%; }
summary { cursor: pointer; }
</style>"""


class MathML(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return convert(body)

    def block_math(self, body: str) -> str:
        return convert(body, display="block")


class Offline(HTMLExporter):
    def default_filters(self) -> Iterator[tuple[str, Any]]:
        yield from super().default_filters()
        yield "markdown2html", MarkdownWithMath(renderer=MathML(escape=False)).render


def render(notebook: Any, name: str) -> str:
    page, _ = Offline().from_notebook_node(notebook, {"metadata": {"name": name}})
    head, body = page.split("</head>", 1)
    head = re.sub(r"<script.*?</script>", "", head, flags=re.S)  # all would fetch from other hosts
    return f"{head}{STYLE}</head>" + re.sub(r'(href="\d\d_\w+)\.ipynb', r"\1.html", body)


def write_index(out: Path) -> None:
    lines = ["# Debiased federated learning"]
    for page in sorted(out.glob("*.html")):
        if page.with_suffix(".ipynb").exists():
            first = nbformat.read(page.with_suffix(".ipynb"), as_version=4).cells[0].source
            title = first.partition("\n")[0].lstrip("# ") if first.startswith("# ") else page.stem
            lines.append(f"- [{as_markdown(title)}]({quote(page.name)})")
    index = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("\n".join(lines))])
    (out / "index.html").write_text(render(index, lines[0].lstrip("# ")), encoding="utf-8")
