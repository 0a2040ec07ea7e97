"""The blocks that a report is made of. All their text is plain: each renderer escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It loads SciPy, which a list of devices can do without.
    from gpuscale.analysis.intervals import Estimate


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""
    """Set in bold, before the text."""
    tone: str = ""
    """A finding's severity."""


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    png: bytes
    svg: bytes


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: bool = True


Block = Heading | Paragraph | Code | Picture | Table


def table(rows: Sequence[dict[str, str]], *, numeric: bool = True) -> list[Block]:
    """Without the columns that nothing was measured for."""
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    return [Table(header, [[row[name] for name in header] for row in rows], numeric)] if header else []


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def number(value: float | None) -> str:
    """Three significant digits, and all those before the point."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 or value == 0 else f"{value:#.3g}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def span(estimate: "Estimate | None", style: str | None = None, unit: str = "", shift: float = 0) -> str:
    """The value, and its 95% interval if it has one."""
    if estimate is None:
        return ""
    values = [x + shift for x in (estimate.value, estimate.low, estimate.high) if x is not None]
    value, *ends = (format(x, style) if style else number(x) for x in values)
    return f"{value}{unit} ({ends[0]} to {ends[1]})" if estimate.variance else f"{value}{unit}"
