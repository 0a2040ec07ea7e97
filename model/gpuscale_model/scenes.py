"""Generated aerial-looking scenes, which stand in when there is no data. They are not photographs."""

from pathlib import Path

import cv2
import numpy as np

from gpuscale_model.cache import store
from gpuscale_model.images import Pixels

_GRASS, _SOIL, _WATER, _ROAD = (74, 112, 58), (150, 136, 96), (132, 116, 84), (128, 128, 132)


def write_flood_scene(path: Path, *, seed: int, flooded: bool) -> None:
    _write(path, _scene(np.random.default_rng(seed), (750, 1000), flooded, road_width=36)[..., ::-1])


def write_road_scene(path: Path, mask: Path, *, seed: int) -> None:
    image = _scene(np.random.default_rng(seed), (512, 512), flooded=False, road_width=8)
    _write(mask, np.uint8(255) * (image == _ROAD).all(2))
    _write(path, image[..., ::-1])


def _write(path: Path, pixels: Pixels) -> None:
    store(path, cv2.imencode(path.suffix, pixels)[1].tobytes())


def _scene(rng: np.random.Generator, shape: tuple[int, int], flooded: bool, road_width: int) -> Pixels:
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
        cv2.line(image, somewhere(), somewhere(), _ROAD, road_width)
    if flooded:
        image[field(4) > 90] = _WATER
    for _ in range(12):
        roof = cv2.boxPoints((somewhere(), rng.uniform(50, 130, 2).tolist(), rng.uniform(0, 90)))
        cv2.fillConvexPoly(image, roof.astype(np.int32), (rng.integers(70, 190) + rng.integers(0, 40, 3)).tolist())
    for _ in range(40):
        cv2.circle(image, somewhere(), int(rng.integers(10, 35)), (36, int(rng.integers(60, 100)), 40), -1)
    return image
