"""Decoded images on disk, so that an epoch decodes nothing and memory does not grow with the data."""

import hashlib
import os
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import platformdirs
from rich.console import Console
from rich.progress import track

from gpuscale_model.images import Pixels, decode
from gpuscale_model.settings import InputError

T = TypeVar("T")
_DECODER_VERSION = 1  # Raise it when `decode` gives other pixels.


def cache_folder() -> Path:
    return Path(os.environ.get("GPUSCALE_CACHE") or platformdirs.user_cache_dir("gpuscale"))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[T], None], items: Sequence[T], description: str) -> None:
    """Threads suffice: Pillow and OpenCV release the interpreter lock."""
    if not items:
        return
    with ThreadPoolExecutor(cores()) as pool:
        for _ in track(pool.map(work, items), description, len(items), console=Console(stderr=True)):
            pass


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, and two writers do not disturb each other."""
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise InputError(
            f"Cannot write the image cache in {path.parent} ({error.strerror}). "
            "Set GPUSCALE_CACHE to a folder with room."
        ) from error


class ImageCache:
    """One entry for each image: a stamp of the source file, then its raw RGB bytes."""

    def __init__(self, files: Sequence[Path], shape: tuple[int, int]) -> None:
        self.files = [file.resolve() for file in files]
        self.shape = (*shape, 3)
        folder = cache_folder() / f"{shape[0]}x{shape[1]}"
        self._entries = [folder / hashlib.sha256(bytes(file)).hexdigest()[:32] for file in self.files]
        self._stamps = [_stamp(file) for file in self.files]
        in_parallel(self._build, [i for i in range(len(files)) if not self._is_fresh(i)], "Decoding images")

    def __len__(self) -> int:
        return len(self.files)

    def read(self, index: int, out: Pixels) -> None:
        # A plain read, unlike a memory map, leaves the pages out of this process's memory.
        with self._entries[index].open("rb", buffering=0) as entry:
            entry.seek(len(self._stamps[index]))
            entry.readinto(out.data)

    def _is_fresh(self, index: int) -> bool:
        path, stamp = self._entries[index], self._stamps[index]
        if not path.exists() or path.stat().st_size != len(stamp) + self.shape[0] * self.shape[1] * 3:
            return False
        with path.open("rb") as entry:
            return entry.read(len(stamp)) == stamp

    def _build(self, index: int) -> None:
        pixels = decode(self.files[index], self.shape[:2])
        write_atomically(self._entries[index], self._stamps[index] + pixels.tobytes())


def _stamp(file: Path) -> bytes:
    status = file.stat()  # The change time moves even when a copy keeps size and modification time.
    facts = (_DECODER_VERSION, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(repr(facts).encode()).digest()
