"""Format 1: the files of a results folder, and how a value is written in them."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from gpuscale.errors import InputError, StudyError
from gpuscale.measure.records import CpuRow, EpochRow, GpuRow, ImportedRow, RunRow
from gpuscale.plan.study import Study

FORMAT = 1
STUDY = "study.json"
RAW_FILES: dict[Any, str] = {
    RunRow: "runs.csv",
    EpochRow: "epochs.csv",
    GpuRow: "gpu.csv",
    CpuRow: "cpu.csv",
    ImportedRow: "imported.csv",
}


def log_path(folder: Path, run: int) -> Path:
    return folder / "logs" / f"{run:04}.log"


def csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, float):
        return f"{value:.3f}".removesuffix(".000") if abs(value) >= 1e4 else f"{value:.7g}"
    if isinstance(value, str):
        text = " ".join(value.splitlines())  # One row, one line: a half-written row can then be told by its end.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # Or it is a formula.
    return value


def read_study(folder: Path) -> Study:
    path = folder / STUDY
    try:
        fields = from_json(path.read_bytes())
        if isinstance(fields, dict) and isinstance(found := fields.get("format"), int) and found > FORMAT:
            raise InputError(f"{folder} has format {found}, newer than this gpuscale's {FORMAT}. Upgrade gpuscale.")
        return Study.model_validate(fields)
    except OSError as error:
        raise InputError(f"{folder} is not a results folder ({STUDY}: {error.strerror}).") from error
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def write_file(path: Path, content: bytes) -> None:
    """All or nothing, so that a full disk leaves the earlier file whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> StudyError:
    return StudyError(f"Cannot write {path}: {error.strerror}. What was measured is kept.")
