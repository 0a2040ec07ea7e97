"""Decoded images on disk, so that an epoch decodes nothing and memory does not grow with the data."""

import hashlib
import math
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import platformdirs

from gpuscale_model.files import write_atomically
from gpuscale_model.images import Pixels
from gpuscale_model.settings import InputError
from gpuscale_model.threads import in_parallel

_HEADER = struct.Struct("<32s3I")  # A stamp of the source files; height, width and channels.


def cache_folder() -> Path:
    return Path(os.environ.get("GPUSCALE_CACHE") or platformdirs.user_cache_dir("gpuscale"))


def store(path: Path, content: bytes) -> None:
    write_atomically(path, content, "Set GPUSCALE_CACHE to a folder with room.")


class ImageCache:
    """Entry i holds `make(i)`, which depends on the files `sources[i]`. Change `name` when `make` changes."""

    def __init__(self, name: str, sources: Sequence[Sequence[Path]], make: Callable[[int], Pixels]) -> None:
        keys = (b"\0".join(bytes(file.resolve()) for file in files) for files in sources)
        self._entries = [cache_folder() / name / hashlib.sha256(key).hexdigest()[:32] for key in keys]
        stamps = [_stamp(files) for files in sources]

        def build(index: int) -> tuple[int, ...]:
            pixels = make(index)
            store(self._entries[index], _HEADER.pack(stamps[index], *pixels.shape) + pixels.tobytes())
            return pixels.shape

        self.shapes = [_fresh_shape(*pair) for pair in zip(self._entries, stamps, strict=True)]
        stale = [index for index, shape in enumerate(self.shapes) if not shape]
        for index, shape in zip(stale, in_parallel(build, stale, "Decoding images"), strict=True):
            self.shapes[index] = shape

    def __len__(self) -> int:
        return len(self.shapes)

    def read(self, index: int, out: Pixels, corner: Sequence[int] = (0, 0)) -> None:
        """Fills `out` with the image, or with its window whose top left is `corner`."""
        (top, left), row = corner, self.shapes[index][1:]
        band = out if out.shape[1:] == row else np.empty((len(out), *row), np.uint8)
        # A plain read, unlike a memory map, leaves the pages out of this process's memory.
        with self._entries[index].open("rb", buffering=0) as entry:
            entry.seek(_HEADER.size + int(top) * math.prod(row))
            entry.readinto(band.data)
        if band is not out:
            out[:] = band[:, left : left + out.shape[1]]

    def whole(self, index: int) -> Pixels:
        return np.fromfile(self._entries[index], np.uint8, offset=_HEADER.size).reshape(self.shapes[index])


def _stamp(files: Sequence[Path]) -> bytes:
    try:  # The change time moves even when a copy keeps size and modification time.
        facts = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, files)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return hashlib.sha256(repr(facts).encode()).digest()


def _fresh_shape(entry: Path, stamp: bytes) -> tuple[int, ...]:
    """Empty if the entry must be built."""
    if not entry.exists() or (size := entry.stat().st_size) < _HEADER.size:
        return ()
    with entry.open("rb") as file:
        found, *shape = _HEADER.unpack(file.read(_HEADER.size))
    return tuple(shape) if found == stamp and size == _HEADER.size + math.prod(shape) else ()
