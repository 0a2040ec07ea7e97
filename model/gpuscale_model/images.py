"""Finding and decoding image files."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from gpuscale_model.settings import InputError

Pixels = NDArray[np.uint8]
SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp"})
_UNREAD = frozenset({".heic", ".heif", ".avif", ".gif", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw"})
MAX_PIXELS = 1_000_000_000
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below the size of an aerial mosaic.


def plain_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def images_under(root: Path, skip: frozenset[str] = frozenset()) -> Iterator[Path]:
    """In order of name, without the folders in `skip`, or hidden files such as the `._x.jpg` that macOS leaves."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    seen: set[Path] = set()
    unread: list[Path] = []
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:  # A link back to a parent would never end.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and plain_name(name) not in skip)
        files = [Path(folder, name) for name in sorted(names) if name[0] != "."]
        unread += [file for file in files if file.suffix.lower() in _UNREAD]
        yield from (file for file in files if file.suffix.lower() in SUFFIXES)
    note_left_out(unread, "only JPEG, PNG, TIFF, BMP and WebP are read")


def some_of(files: list[Path]) -> str:
    return ", ".join(map(str, files[:3])) + f" and {len(files) - 3} more" * (len(files) > 3)


def note_left_out(files: list[Path], reason: str) -> None:
    if files:
        print(f"Left out, as {reason}: {some_of(files)}", file=sys.stderr)


def images_in(paths: list[Path], skip: frozenset[str]) -> list[Path]:
    """The files among `paths`, and the images in its folders."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name image files, or folders that hold them.")
        if not (own := list(images_under(path, skip)) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no images. These are read: {' '.join(sorted(SUFFIXES))}")
        found += own
    return list(dict.fromkeys(found))


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Pillow decodes when the pixels are first used, so a damaged file may fail anywhere in the block."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{path} has {image.width} x {image.height} pixels; the limit is {MAX_PIXELS:,}.")
            yield image
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def upright_rgb(file: ImageFile.ImageFile) -> Image.Image:
    deep = any(re.search(r";16[BLN]|I;16", str(tile.args)) for tile in file.tile)  # Pillow's mode hides it in colour.
    ImageOps.exif_transpose(file, in_place=True)
    image: Image.Image = file
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255 instead of scaling them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no fixed range")
    image = image if image.mode == "RGB" else image.convert("RGB")
    if deep and np.max(image.getextrema()) < 4096 >> 8:
        raise ValueError("its 16-bit values are all under 4,096, as a sensor's are, and would be read as black")
    return image


def decode(path: Path, shape: tuple[int, int]) -> Pixels:
    """The photograph as RGB of `shape` (height, width), stretched: padding would reveal the camera."""
    height, width = shape
    with opened(path) as file:
        # JPEG can decode at 1/2, 1/4 or 1/8 size, several times as fast as decoding and then shrinking.
        file.draft("RGB", (width, height) if file.width >= file.height else (height, width))
        image = upright_rgb(file)
        if image.height > image.width:  # Seen from above, a portrait frame is a landscape one turned.
            image = image.transpose(Image.Transpose.ROTATE_90)
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
