"""A saved road network on new scenes: `evaluate` and `predict`."""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpuscale_model import saved
from gpuscale_model.data import TEST
from gpuscale_model.files import make_folder, refuse_existing, write_atomically
from gpuscale_model.images import Pixels, images_in
from gpuscale_model.inference import Predictor, load_predictor, sigmoid
from gpuscale_model.roads.data import (
    BLANK,
    LARGEST_CROP,
    MASK_FOLDERS,
    find_blank,
    find_scenes,
    is_mask,
    read_scene,
)
from gpuscale_model.roads.losses import soft_dice
from gpuscale_model.roads.tiles import road_levels
from gpuscale_model.scores import confusion, detection, ratio
from gpuscale_model.settings import Framework, InputError

_OUTPUTS = ("mask.png", "probability.png", "overlay.jpg")
_ROAD_COLOUR, _OPACITY = (255, 0, 200), 170
_LONGEST_JPEG = 65_000


def evaluate(model: Path, root: Path | None, backend: Framework | None, threshold: float) -> dict[str, Any]:
    scenes = find_scenes(root)
    unseen = saved.finished(model).unseen(scenes)
    tests = unseen[scenes.labels[unseen] == TEST]
    chosen, predictor = tests if len(tests) else unseen, load_predictor(model, backend)
    counts = np.zeros((2, 2), int)
    crops: list[float] = []
    for number, index in enumerate(chosen, 1):
        scene = scenes.read(index)
        levels = road_levels(predictor, scene[..., :3], f"Scene {number}/{len(chosen)}")
        counts += confusion(scene[..., 3], levels > 255 * threshold)
        crops += _crop_dice(predictor, scene)
    scored = scenes.describe_scored(len(chosen), 0 if len(tests) else len(scenes.files) - len(unseen))
    return {
        "scored": f"{scored}{', from the test folder' if len(tests) else ''}, at threshold {threshold:g}",
        "images": len(chosen),
        "soft_dice": ratio(sum(crops), len(crops)),
        **detection(counts),
        "iou": ratio(counts[1, 1], counts.sum() - counts[0, 0]),
    }


def predict(model: Path, paths: list[Path], out: Path, backend: Framework | None, threshold: float) -> None:
    """A scene that cannot be read is named, and the rest go on."""
    files = [file for file in images_in(paths, MASK_FOLDERS) if file in paths or not is_mask(Path(file.name))]
    named: dict[str, Path] = {}
    for file in files:
        if (other := named.setdefault(file.stem.lower(), file)) != file:
            raise InputError(f"{other} and {file} would both give {file.stem}_mask.png. Give them an --out each.")
        refuse_existing(*_outputs(out, file))
    make_folder(out)
    predictor, unread = load_predictor(model, backend), 0
    for file in files:
        try:
            pixels = read_scene(file)
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            unread += 1
            continue
        levels = road_levels(predictor, pixels, "Tiles")
        levels[find_blank(pixels)] = 0
        _write_pictures(pixels, levels, threshold, *_outputs(out, file))
        print(_outputs(out, file)[0], flush=True)
    if unread:
        raise InputError(f"{unread} of {len(files)} scenes could not be read, and have no mask.")


def _crop_dice(predictor: Predictor, scene: Pixels) -> list[float]:
    """The post's measure, on a grid of crops seen without their surroundings; none more than half blank."""
    tops, lefts = (range(0, side - LARGEST_CROP + 1, LARGEST_CROP) for side in scene.shape[:2])
    crops = (scene[y : y + LARGEST_CROP, x : x + LARGEST_CROP] for y in tops for x in lefts)
    useful = [crop for crop in crops if np.mean(crop[..., 3] == BLANK) <= 0.5]
    pairs = (np.stack(useful[first : first + 2]) for first in range(0, len(useful), 2))
    return [dice for pair in pairs for dice in soft_dice(sigmoid(predictor(pair[..., :3])), pair[..., 3]).tolist()]


def _outputs(out: Path, file: Path) -> list[Path]:
    return [out / f"{file.stem}_{ending}" for ending in _OUTPUTS]


def _write_pictures(
    pixels: Pixels, levels: Pixels, threshold: float, mask: Path, probability: Path, overlay: Path
) -> None:
    grey = Image.fromarray(levels)
    road = grey.point(lambda level: 255 * (level > 255 * threshold))
    painted = Image.fromarray(pixels)
    painted.paste(_ROAD_COLOUR, mask=road.point(lambda level: min(level, _OPACITY)))
    painted.thumbnail((_LONGEST_JPEG, _LONGEST_JPEG))
    for path, image in {probability: grey, overlay: painted, mask: road}.items():
        image.save(content := io.BytesIO(), "JPEG" if image is painted else "PNG", quality=90, compress_level=1)
        write_atomically(path, content.getvalue())
