"""Generated aerial-looking scenes, which stand in when there is no data. They are not photographs."""

from pathlib import Path

import cv2
import numpy as np

from gpuscale_model.cache import write_atomically
from gpuscale_model.images import Pixels

_GRASS, _SOIL, _WATER = (74, 112, 58), (150, 136, 96), (132, 116, 84)


def write_scene(path: Path, shape: tuple[int, int], *, seed: int, flooded: bool) -> None:
    _, jpeg = cv2.imencode(".jpg", _scene(np.random.default_rng(seed), shape, flooded)[..., ::-1])
    write_atomically(path, jpeg.tobytes())


def _scene(rng: np.random.Generator, shape: tuple[int, int], flooded: bool) -> Pixels:
    """Ground, roads, then any water, and over that the roofs and trees."""
    size = shape[::-1]

    def field(cells: int) -> Pixels:
        coarse = rng.integers(0, 256, (cells, cells), np.uint8)
        return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.uint8)

    def somewhere() -> list[int]:
        return [int(rng.integers(extent)) for extent in size]

    image: Pixels = np.linspace(_GRASS, _SOIL, 256).astype(np.uint8)[field(6)]
    image += field(200)[..., None] // 8
    for _ in range(3):
        cv2.line(image, somewhere(), somewhere(), (128, 128, 132), 36)
    if flooded:
        image[field(4) > 90] = _WATER
    for _ in range(12):
        roof = cv2.boxPoints((somewhere(), rng.uniform(50, 130, 2).tolist(), rng.uniform(0, 90)))
        cv2.fillConvexPoly(image, roof.astype(np.int32), (rng.integers(70, 190) + rng.integers(0, 40, 3)).tolist())
    for _ in range(40):
        cv2.circle(image, somewhere(), int(rng.integers(10, 35)), (36, int(rng.integers(60, 100)), 40), -1)
    return image
