"""Finding and decoding image files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from gpuscale_model.settings import InputError

Pixels = NDArray[np.uint8]
SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"})


def is_image(name: str) -> bool:
    """Hidden files are not: macOS leaves a `._x.jpg` beside each `x.jpg` on other file systems."""
    return not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES


def decode(path: Path, shape: tuple[int, int]) -> Pixels:
    """The photograph as RGB of `shape` (height, width), stretched: padding would reveal the camera."""
    height, width = shape
    try:
        with Image.open(path) as file:
            # JPEG can decode at 1/2, 1/4 or 1/8 size, several times as fast as decoding and then shrinking.
            file.draft("RGB", (width, height) if file.width >= file.height else (height, width))
            image = ImageOps.exif_transpose(file) if ExifTags.Base.Orientation in file.getexif() else file
            if image.mode.startswith("I;16"):  # Pillow would clip these to 255 instead of scaling them.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.height > image.width:  # Seen from above, a portrait frame is a landscape one turned.
                image = image.transpose(Image.Transpose.ROTATE_90)
            return np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error
