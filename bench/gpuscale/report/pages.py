"""A report as Markdown and as one HTML file."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import quote

import jinja2

from gpuscale.report.document import Block, Code, Heading, Paragraph, Picture, Table


def html(blocks: Sequence[Block]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    # As an image, an SVG can run nothing and needs nothing from outside.
    pages.filters["inline"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return pages.get_template("report.html").render(blocks=[(type(block).__name__, block) for block in blocks])


def markdown(blocks: Sequence[Block], plots: str) -> str:
    """`plots` leads from the report to its figures."""
    return "\n\n".join(_markdown(block, plots) for block in blocks) + "\n"


def _markdown(block: Block, plots: str) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_text(text)}"
        case Paragraph(text, lead):
            return f"**{_text(lead)}** {_text(text)}" if lead else re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", _text(text))
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}text\n{text}\n{fence}"
        case Picture(name, title):
            return f"![{_text(title)}]({quote(f'{plots}/{name}.png')})"
        case Table(header, rows, numeric):
            rule = ["---", *["---:" if numeric else "---"] * (len(header) - 1)]
            lines = [map(_text, header), rule, *(map(_text, row) for row in rows)]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """An underscore inside a word is no emphasis, so it can stay readable."""
    marked = r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)"
    entities = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(marked, r"\\\g<0>", entities)
