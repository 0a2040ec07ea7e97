"""Appends to a results folder as a study goes."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuscale.errors import InputError
from gpuscale.measure.records import ImportedRow, Row
from gpuscale.plan.study import Study
from gpuscale.results.format import RAW_FILES, STUDY, csv_lines, log_path, unwritable, write_file


def refuse_existing(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists, and results are never overwritten. Choose another --out"
            + (f", or finish that study with: gpuscale resume {folder}" if (folder / STUDY).exists() else ".")
        )


def create(folder: Path, study: Study) -> None:
    refuse_existing(folder)
    try:
        (folder / "logs").mkdir(parents=True)  # Of two harnesses that both found it free, one fails here.
    except OSError as error:
        raise InputError(f"Cannot create {folder}: {error.strerror}. Choose another --out.") from error
    for row, name in RAW_FILES.items():
        if (row is ImportedRow) == study.imported:
            write_file(folder / name, csv_lines([row._fields]))
    write_file(folder / STUDY, study.model_dump_json(indent=1).encode() + b"\n")


@contextmanager
def appending(folder: Path) -> Iterator["Writer"]:
    """The lock ends with the process, however that ends."""
    import fcntl  # Windows has none, and can still import a table.

    try:
        lock = (folder / STUDY).open("r+b")
    except OSError as error:
        raise unwritable(folder / STUDY, error) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another gpuscale is measuring into {folder}. Wait for it, or stop it first.") from error
        yield Writer(folder)


class Writer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._last_run = 0
        for path in filter(Path.exists, (folder / name for name in RAW_FILES.values())):
            with path.open("r+b") as file:
                end = 0
                for line in file:
                    if line.endswith(b"\n"):
                        end += len(line)
                        run = line.partition(b",")[0]
                        self._last_run = max(self._last_run, int(run) if run.isdigit() else 0)
                file.truncate(end)  # Drops a row that a kill or a full disk left half-written.

    def new_run(self) -> int:
        self._last_run += 1
        while log_path(self._folder, self._last_run).exists():
            self._last_run += 1
        self.log(self._last_run, b"")
        return self._last_run

    def add(self, rows: Iterable[Row]) -> None:
        by_file: dict[str, list[Row]] = {}
        for row in rows:
            by_file.setdefault(RAW_FILES[type(row)], []).append(row)
        for name, its_rows in by_file.items():
            self._append(self._folder / name, csv_lines(its_rows))

    def log(self, run: int, output: bytes) -> None:
        path = log_path(self._folder, run)
        if not output:
            path.parent.mkdir(exist_ok=True)
        self._append(path, output)

    def trace_folder(self, run: int) -> Path:
        return (self._folder / "profile" / f"{run:04}").resolve()

    def _append(self, path: Path, content: bytes) -> None:
        try:
            with self._lock, path.open("ab", buffering=0) as file:
                start = file.tell()
                try:
                    while content:
                        content = content[file.write(content) :]
                except OSError:
                    file.truncate(start)  # A later row must not continue a broken one.
                    raise
        except OSError as error:
            raise unwritable(path, error) from error
