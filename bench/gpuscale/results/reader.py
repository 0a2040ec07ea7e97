"""Reads the raw files of a results folder."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from gpuscale.errors import InputError
from gpuscale.measure.output import plain
from gpuscale.measure.records import CpuRow, EpochRow, GpuRow, ImportedRow, Row, RunRow
from gpuscale.plan.study import Study
from gpuscale.results.format import RAW_FILES, log_path, read_study

R = TypeVar("R", bound=Row)
_TAIL_LINES, _TAIL_BYTES = 15, 3000


@dataclass(frozen=True)
class Results:
    study: Study
    runs: list[RunRow]
    epochs: list[EpochRow]
    gpu: pd.DataFrame
    cpu: pd.DataFrame
    imported: list[ImportedRow]
    log_tails: dict[int, str]
    """Of the runs that did not succeed."""
    cut_off: list[int]
    """Runs that have a log and no row: the harness was killed during them, or they are still going."""


def read_results(folder: Path) -> Results:
    study = read_study(folder)
    if study.imported:
        gpu, cpu = (pd.DataFrame(columns=row._fields) for row in (GpuRow, CpuRow))
        return Results(study, [], [], gpu, cpu, read_rows(folder, ImportedRow), {}, [])
    runs = read_rows(folder, RunRow)
    if strays := [run.run for run in runs if not 0 <= run.point < len(study.points)]:
        raise InputError(f"{folder / RAW_FILES[RunRow]}: run {strays[0]} is of a point that the study does not have.")
    epochs = {(row.run, row.epoch): row for row in read_rows(folder, EpochRow)}  # A later row replaces an earlier.
    logged = {int(path.stem) for path in log_path(folder, 0).parent.glob("*.log") if path.stem.isdecimal()}
    return Results(
        study,
        runs,
        sorted(epochs.values()),
        _samples(folder, GpuRow),
        _samples(folder, CpuRow),
        imported=[],
        log_tails={run.run: log_tail(folder, run.run) for run in runs if run.status != "ok"},
        cut_off=sorted(logged - {run.run for run in runs}),
    )


def read_rows(folder: Path, row: type[R]) -> list[R]:
    return list(_rows(folder, row))


def log_tail(folder: Path, run: int) -> str:
    path = log_path(folder, run)
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = plain(file.read()).decode(errors="replace").expandtabs().splitlines()
    return "\n".join(["".join(filter(str.isprintable, line)) for line in lines if line.strip()][-_TAIL_LINES:])


def _whole_lines(path: Path) -> io.BytesIO:
    """A last line without its end is a row that was being written."""
    try:
        content = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    content.truncate(content.getvalue().rfind(b"\n") + 1)
    return content


def _rows(folder: Path, row: type[R]) -> Iterator[R]:
    path, adapter = folder / RAW_FILES[row], TypeAdapter(row)
    lines = csv.reader(io.TextIOWrapper(_whole_lines(path), "utf-8-sig", errors="replace", newline=""))
    header = next(lines, [])
    if missing := [name for name in row._fields if name not in header]:
        raise InputError(f"{path}, line 1: there is no column {missing[0]}.")
    places = [header.index(name) for name in row._fields]
    for cells in filter(any, lines):
        if len(cells) != len(header):
            raise InputError(f"{path}, line {lines.line_num}: {len(cells)} cells where {len(header)} belong.")
        try:
            yield adapter.validate_python([cells[place] or None for place in places])
        except ValidationError as error:
            first = error.errors()[0]
            column = row._fields[int(first["loc"][0])]
            raise InputError(f"{path}, line {lines.line_num}: {column} cannot be {first['input']!r}.") from error


def _samples(folder: Path, row: type[GpuRow] | type[CpuRow]) -> pd.DataFrame:
    """There may be millions, so pandas reads them; the careful reader only finds the line that it refused."""
    types: dict[str, Any] = dict.fromkeys(row._fields, np.float64) | {
        "run": np.int32,
        "uuid": "category",
        "node": "category",
    }
    try:
        return pd.read_csv(_whole_lines(folder / RAW_FILES[row]), dtype=types)[list(row._fields)]
    except (ValueError, KeyError):
        return pd.DataFrame(read_rows(folder, row), columns=row._fields).astype({c: types[c] for c in row._fields})
