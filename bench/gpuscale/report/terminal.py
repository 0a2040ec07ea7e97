"""Blocks on a terminal."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import rich.box
import rich.console
import rich.table
from rich.text import Text

from gpuscale.report.document import Block, Code, Heading, Paragraph, Table, printable

_TONES = {"invalid": "bold red", "warning": "bold yellow"}


class Console(rich.console.Console):
    """Takes no text for markup, and outlives its reader: a study must not end because `head` did."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)
        if not self.is_terminal:
            self.width = 1000  # Whole lines, for grep.

    def print(self, *objects: Any, **options: Any) -> None:
        with suppress(OSError):
            super().print(*objects, **options)

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def show(blocks: Iterable[Block], console: Console | None = None) -> None:
    console = console or Console()
    for block in blocks:
        match block:
            case Heading(text):
                console.print(Text(f"\n{printable(text)}", "bold"))
            case Paragraph(text, lead, tone):
                lead = f"{printable(lead)} " if lead else ""
                console.print(Text.assemble((lead, _TONES.get(tone, "bold")), printable(text)))
            case Code(text):
                console.print(text, soft_wrap=True)
            case Table(header, rows, numeric):
                grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
                for title in header:
                    grid.add_column(title, justify="right" if numeric else "left", overflow="fold")
                for row in rows:
                    grid.add_row(*map(printable, row))
                console.print(grid)
