"""Which scenes there are, their masks, and which of them a run trains on."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageOps

from gpuscale_model.cache import ImageCache, cache_folder
from gpuscale_model.data import PARTS, TRAIN, VALID, Dataset, Split, first_part, hold_out, part_of, require_folder
from gpuscale_model.images import Pixels, images_under, note_left_out, opened, plain_name, some_of, upright_rgb
from gpuscale_model.settings import InputError, Settings

GROUND, ROAD, BLANK = 0, 1, 2
"""A pixel's label, in the fourth channel of a scene."""
CELL = 32
LARGEST_CROP = 256
MASK_FOLDERS = frozenset({"map", "maps", "mask", "masks", "labels", *(f"{part}labels" for part in PARTS)})

_IMAGE_FOLDERS = {"sat", "image", "images"}
_FEWEST_SHADES = 16
_GENERATED = {"train": 32, "valid": 4}
_SMALLEST_BLANK = 33  # Pixels across. White roofs and black shadows are smaller, or less even.


@dataclass(frozen=True)
class Scenes(Dataset):
    masks: tuple[Path, ...]

    def split(self, settings: Settings) -> Split:
        """Test scenes never train. Without validation scenes, a share of the others is held out."""
        rng = np.random.default_rng(settings.seed)
        train, valid = (rng.permutation(np.flatnonzero(self.labels == part)) for part in (TRAIN, VALID))
        if not len(train):
            raise InputError(f"{self.root} has only validation and test scenes. Give the folder that holds train/.")
        if not len(valid) or not settings.holdout:
            train, valid = hold_out(np.concatenate([train, valid]), settings.holdout)
        return Split(first_part(train, settings.fraction), first_part(valid, settings.fraction))

    def read(self, index: int) -> Pixels:
        """RGB and the label, filled up with blank if it is smaller than a crop."""
        pixels, road = read_scene(self.files[index]), _read_mask(self.masks[index])
        if road.shape != pixels.shape[:2]:
            size, other = (f"{each.shape[1]} x {each.shape[0]}" for each in (pixels, road))
            raise InputError(f"{self.files[index]} is {size}, and its mask {self.masks[index]} is {other}. Match them.")
        road[find_blank(pixels)] = BLANK
        down, right = (max(0, LARGEST_CROP - side) for side in road.shape)
        scene = cv2.merge([pixels, road])
        return np.asarray(
            cv2.copyMakeBorder(scene, 0, down, 0, right, cv2.BORDER_CONSTANT, value=(255, 255, 255, BLANK))
        )

    def survey(self, scenes: ImageCache) -> ImageCache:
        """For each cell of each scene: is there road in it, and how many 255ths of it are blank?"""

        def cells(index: int) -> Pixels:
            height, width = _read_mask(self.masks[index]).shape  # Without what a small scene was filled up with.
            labels = scenes.whole(index)[:height, :width, 3]
            size = [math.ceil(side / CELL) for side in labels.shape[::-1]]
            marks = np.dstack([labels == ROAD, labels == BLANK]).astype(np.uint8) * 255
            return np.asarray(cv2.resize(marks, size, interpolation=cv2.INTER_AREA), np.uint8)

        return ImageCache("road-cells", list(zip(self.files, self.masks, strict=True)), cells)

    def _generate(self, index: int) -> None:
        from gpuscale_model.scenes import write_road_scene

        write_road_scene(self.files[index], self.masks[index], seed=index)

    def _decode(self, settings: Settings) -> ImageCache:
        scenes = ImageCache("road-scenes", list(zip(self.files, self.masks, strict=True)), self.read)
        self.survey(scenes)
        return scenes


def read_scene(path: Path) -> Pixels:
    with opened(path) as file:
        image = upright_rgb(file)
        pixels = np.empty((image.height, image.width, 3), np.uint8)
        for top in range(0, image.height, 512):  # All at once, Pillow would hold two more copies.
            pixels[top : top + 512] = np.asarray(image.crop((0, top, image.width, min(top + 512, image.height))))
        return pixels


def find_blank(pixels: Pixels) -> np.typing.NDArray[np.bool_]:
    """Where there is no imagery: large areas of pure white or black, give or take JPEG's noise."""
    even = cv2.add(cv2.inRange(pixels, (250,) * 3, (255,) * 3), cv2.inRange(pixels, (0,) * 3, (2,) * 3))
    return np.asarray(cv2.morphologyEx(even, cv2.MORPH_OPEN, np.ones((_SMALLEST_BLANK,) * 2, np.uint8))) > 0


def find_scenes(root: Path | None) -> Scenes:
    """The scenes under `root`, each with its mask; generated ones if there is no root."""
    generated = root is None
    if root is None:
        root = cache_folder() / "generated-roads-1"
        places = [(root / part, f"{part}{i:02}.png") for part, count in _GENERATED.items() for i in range(count)]
        pairs = {folder / "images" / name: folder / "masks" / name for folder, name in places}
    else:
        pairs = _pair(root)
    parts = np.array([part_of(file, root) for file in pairs])
    return Scenes(root, tuple(pairs), parts, generated, tuple(pairs.values()))


def is_mask(path: Path) -> bool:
    return path.stem.lower().endswith("_mask") or any(plain_name(name) in MASK_FOLDERS for name in path.parent.parts)


def _pair(root: Path) -> dict[Path, Path]:
    require_folder(root)
    found: dict[bool, dict[tuple[str, ...], Path]] = defaultdict(dict)
    # Kaggle's download has every scene twice.
    for file in images_under(root, frozenset({"png"} if (root / "tiff").is_dir() else ())):
        path = file.relative_to(root)
        folders = [plain_name(name).removesuffix("labels") for name in path.parent.parts]
        place = [name for name in folders if name and name not in MASK_FOLDERS | _IMAGE_FOLDERS]
        key = (*place, re.sub(r"_(sat|mask)$", "", path.stem.lower()))
        if (other := found[is_mask(path)].setdefault(key, file)) != file:
            raise InputError(f"{other} and {file} would be the same scene. Remove one.")
    images, masks = found[False], found[True]
    if not images:
        raise InputError(f"{root} has no scenes. Give the folder that holds images/ and masks/, or sat/ and map/.")
    # DeepGlobe publishes no masks for its validation and test scenes.
    masked = {TRAIN} | {part_of(file, root) for file in masks.values()}
    folders_apart = {file.parent for file in images.values() if part_of(file, root) not in masked}
    note_left_out(sorted(folders_apart), "no scene there has a mask")
    images = {key: file for key, file in images.items() if part_of(file, root) in masked}
    if bare := [file for key, file in images.items() if key not in masks]:
        raise InputError(f"No mask was found for {some_of(bare)}. Add masks/NAME.png, or remove the image.")
    return {file: masks[key] for key, file in images.items()}


def _read_mask(path: Path) -> Pixels:
    """Road is the brighter of two values. JPEG's noise and smoothed edges make many more, and are no other class."""
    with opened(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        coloured = file.mode == "P" or len(file.getbands()) > 1
        values = np.asarray(file.convert("RGB")).max(2) if coloured else np.asarray(file)
    levels = np.unique(values)
    if 2 < len(levels) < _FEWEST_SHADES and file.format != "JPEG":
        raise InputError(f"{path} has the classes {levels.tolist()}. A mask holds 0, and 1 or 255 for road.")
    if len(levels) == 1:
        return np.full(values.shape, levels[0] in (1, 255), np.uint8)
    return np.asarray(values > np.mean(levels[[0, -1]]), np.uint8)
