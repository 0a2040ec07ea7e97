"""Writing files so that nothing is lost."""

import uuid
from pathlib import Path

from gpuscale_model.settings import InputError


def write_atomically(path: Path, content: bytes, remedy: str = "Make room, or choose another --out.") -> None:
    """Readers see the old file or the new one, and two writers do not disturb each other."""
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise InputError(f"Cannot write in {path.parent} ({error.strerror}). {remedy}") from error


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if path.exists() and not (path.is_dir() and not any(path.iterdir())):
            raise InputError(f"{path} already exists, and is never overwritten. Choose another --out.")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {folder} ({error.strerror}). Choose another --out.") from error
