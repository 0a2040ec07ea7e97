"""Measurements from elsewhere, in a table as a spreadsheet saves it."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from gpuscale.errors import InputError
from gpuscale.measure.records import ImportedRow
from gpuscale.plan.options import Kind
from gpuscale.plan.study import DeviceKind, Job, Point, Pool, Study, Sweep

_COLUMNS = ("devices", "epoch_s", "samples_per_s", "workload", "fraction", "sweep")
_NEEDS = "a header with devices (or gpus), and epoch_s or samples_per_s"


@dataclass(frozen=True)
class _Entry:
    line: int
    workload: str
    sweep: Kind
    devices: int
    fraction: float | None
    epoch_s: float | None
    samples_per_s: float | None


def read_table(path: Path, scaling: Kind | None, kind: DeviceKind) -> tuple[Study, list[ImportedRow]]:
    by_sweep: dict[tuple[str, Kind], list[_Entry]] = defaultdict(list)
    spellings: dict[str, str] = {}  # "ResNet" and "resnet" are one workload, under the first of them.
    for entry in _entries(path, scaling):
        name = spellings.setdefault(unicodedata.normalize("NFKC", entry.workload).casefold(), entry.workload)
        by_sweep[name, entry.sweep].append(entry)
    names = list(dict.fromkeys(name for name, _ in by_sweep))
    points: list[Point] = []
    sweeps, rows = [], []
    # Sweeps share no point: in a table they may be separate runs that disagree where they meet.
    for (name, sweep), entries in by_sweep.items():
        _check_sweep(path, entries)
        most = max(1, *(entry.devices for entry in entries))
        shares = [max(1, entry.devices) / most if sweep == "weak" else 1 for entry in entries]
        own = [
            Point(job=names.index(name), devices=entry.devices, fraction=entry.fraction or share)
            for entry, share in zip(entries, shares, strict=True)
        ]
        ids = {p: len(points) + i for i, p in enumerate(sorted(set(own), key=lambda p: (p.devices, p.fraction)))}
        points += ids
        sweeps.append(Sweep(name=name, kind=sweep, points=tuple(ids.values())))
        rows += [ImportedRow(e.line, ids[p], e.epoch_s, e.samples_per_s) for e, p in zip(entries, own, strict=True)]
    study = Study(
        title=path.stem,
        imported=True,
        pool=Pool(kind=kind, devices=()),
        jobs=tuple(Job(name=name) for name in names),
        points=tuple(points),
        sweeps=tuple(sweeps),
    )
    return study, rows


def _check_sweep(path: Path, entries: list[_Entry]) -> None:
    first = entries[0]
    for entry in entries:
        where = f"{path}, line {entry.line}:"
        for column in ("epoch_s", "samples_per_s", "fraction"):
            if (getattr(entry, column) is None) != (getattr(first, column) is None):
                raise InputError(f"{where} of this line and line {first.line}, only one has {column}. Fill it in both.")
        if entry.sweep == "size":
            if entry.fraction is None or entry.epoch_s is None or entry.devices != first.devices:
                raise InputError(f"{where} a size sweep needs fraction and epoch_s, at one device count.")
            continue
        growth = max(1, entry.devices) / max(1, first.devices) if entry.sweep == "weak" else 1
        if (
            entry.fraction
            and first.fraction
            and not math.isclose(entry.fraction, first.fraction * growth, rel_tol=0.05)
        ):
            rule = "grows in proportion to the devices" if entry.sweep == "weak" else "stays the same"
            raise InputError(
                f"{where} in a {entry.sweep} sweep the fraction {rule}, and from line {first.line} it does not. "
                "Correct or remove the fractions, or add a sweep column (strong, weak or size)."
            )
        if entry.fraction != next(other.fraction for other in entries if other.devices == entry.devices):
            raise InputError(f"{where} this device count has two fractions. Write its repeats alike.")


def _entries(path: Path, scaling: Kind | None) -> list[_Entry]:
    delimiter, lines = _cells(path)
    # A comma or a point before three digits may group thousands, unless other numbers show it to be decimal.
    numbers = [row.get(column, "") for _, row in lines for column in ("epoch_s", "samples_per_s", "fraction")]
    marks = {m[1] for text in numbers if not _groups_thousands(text) and (m := re.fullmatch(r"\d*([.,])\d+ ?%?", text))}
    decimal = marks.pop() if len(marks) == 1 else "." if delimiter == "," else None
    entries = []
    for line, row in lines:
        try:
            entries.append(_entry(line, row, path.stem, scaling, decimal))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from error
    if not entries:
        raise InputError(f"{path} has a header and no measurements.")
    return entries


def _entry(line: int, row: dict[str, str], name: str, scaling: Kind | None, decimal: str | None) -> _Entry:
    devices, fraction, epoch_s, samples_per_s = (
        _number(column, row.get(column, ""), decimal) for column in ("devices", "fraction", "epoch_s", "samples_per_s")
    )
    sweep = row.get("sweep", "").lower() or scaling
    if sweep not in get_args(Kind):
        raise ValueError(f"sweep is {sweep!r}, not strong, weak or size" if sweep else "give --scaling strong or weak")
    if devices is None or not devices.is_integer():
        raise ValueError(f"devices is {row.get('devices', '')!r}, not a whole number")
    if fraction is not None and fraction > 1:
        raise ValueError(f"fraction {row['fraction']} is outside (0, 1]. Write a quarter as 0.25 or 25%")
    if epoch_s is None and samples_per_s is None:
        raise ValueError("there is neither an epoch_s nor a samples_per_s. Fill one in, or remove the line")
    if row.get("workload") == "":
        raise ValueError("the workload is empty. Name it on every line")
    return _Entry(line, row.get("workload", name), cast(Kind, sweep), int(devices), fraction, epoch_s, samples_per_s)


def _groups_thousands(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text))


def _number(column: str, text: str, decimal: str | None) -> float | None:
    if not text:
        return None
    if decimal is None and _groups_thousands(text):
        raise ValueError(
            f"{column} {text} may be thousands or decimals. Save it with commas between cells, and 1200.5 style numbers"
        )
    percent = column == "fraction" and text.endswith("%")
    digits = text.removesuffix("%").strip() if percent else text
    if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", digits):
        digits = digits if grouped[1] == decimal else digits.replace(grouped[1], "")
    try:
        value = float(digits.replace(",", ".")) / (100 if percent else 1)
    except ValueError:
        value = math.nan
    if not (0 < value < math.inf or (value == 0 and column == "devices")):
        raise ValueError(f"{column} is {text!r}, not a positive number")
    return value


def _cells(path: Path) -> tuple[str, list[tuple[int, dict[str, str]]]]:
    """The separator that reveals a header, and the rows below it with their line numbers."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    for delimiter in ",;\t|":
        # Not pandas, which pads short rows: a decimal comma is told by a row that is longer than the header.
        reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
        for place, (line, titles) in enumerate(rows):
            header = [re.sub(r"^gpus$", "devices", re.sub(r"[\W_]+", "_", t.lower()).strip("_")) for t in titles]
            if "devices" not in header or not {"epoch_s", "samples_per_s"} & set(header):
                continue
            if twice := [column for column in _COLUMNS if header.count(column) > 1]:
                raise InputError(f"{path}, line {line}: two columns give the {twice[0]}. Keep one.")
            if rows[-1][1]:  # The empty line added above has become part of a cell.
                start = rows[-2][0] + 1 if rows[:-1] else 1
                raise InputError(f'{path}, line {start}: a " is never closed, and hides the rest. Close or remove it.')
            body = [(line, cells) for line, cells in rows[place + 1 :] if any(cells) and cells != titles]
            if long := [line for line, cells in body if any(cells[len(header) :])]:
                raise InputError(f"{path}, line {long[0]}: more cells than columns. Quote a value with {delimiter!r}.")
            return delimiter, [(n, dict(zip(header, cells + [""] * len(header), strict=False))) for n, cells in body]
    raise InputError(f"{path} needs {_NEEDS}.")
