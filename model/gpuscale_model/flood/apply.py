"""A saved flood classifier on new photographs: `evaluate` and `predict`."""

import csv
import heapq
import io
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from gpuscale_model import saved
from gpuscale_model.files import make_folder, refuse_existing, write_atomically
from gpuscale_model.flood import metrics
from gpuscale_model.flood.answer import flood_probabilities
from gpuscale_model.flood.data import DRY, FLOODED, MASK_FOLDERS, NAMES, find_photos
from gpuscale_model.images import Pixels, decode, images_in
from gpuscale_model.inference import load_predictor
from gpuscale_model.settings import Framework, InputError
from gpuscale_model.threads import in_parallel

_SHEET_IMAGES, _SHEET_COLUMNS, _THUMBNAIL, _CAPTION = 24, 4, (300, 400), 26


def evaluate(model: Path, root: Path | None, backend: Framework | None, threshold: float) -> dict[str, Any]:
    photos = find_photos(root, unlabelled=False)
    unseen = saved.finished(model).unseen(photos)
    probabilities = []
    for answer in _classify(model, backend, [photos.files[index] for index in unseen]):
        if isinstance(answer, InputError):
            raise answer
        probabilities.append(answer)
    scored = photos.describe_scored(len(unseen), len(photos.files) - len(unseen))
    return {"scored": scored, **metrics.beside_baseline(photos.labels[unseen], np.array(probabilities), threshold)}


def predict(model: Path, paths: list[Path], out: Path, backend: Framework | None, threshold: float) -> None:
    """An image that cannot be read is named and gets empty cells, and the rest go on."""
    table = out if out.suffix.lower() == ".csv" else out / "predictions.csv"
    sheet = table.with_name(f"{table.stem}-likeliest.jpg")
    files = images_in(paths, MASK_FOLDERS)
    refuse_existing(table, sheet)
    make_folder(table.parent)
    answers = _classify(model, backend, files)
    likeliest: list[tuple[float, Path]] = []
    floods = unread = 0
    with table.open("w", buffering=1, newline="", encoding="utf-8", errors="surrogateescape") as stream:
        rows = csv.writer(stream, lineterminator="\n")
        rows.writerow(["image", "probability", "label"])
        for file, answer in zip(files, answers, strict=True):
            name = f"./{file}" if str(file).lstrip()[0] in "=+-@" else file  # The same path, and no formula.
            if isinstance(answer, InputError):
                print(f"Error: {answer}", file=sys.stderr)
                rows.writerow([name, "", ""])
                unread += 1
            else:
                rows.writerow([name, f"{answer:.6f}", NAMES[FLOODED if answer > threshold else DRY]])
                floods += answer > threshold
                likeliest = heapq.nlargest(_SHEET_IMAGES, [*likeliest, (answer, file)])
    if likeliest:
        write_atomically(sheet, _contact_sheet(likeliest, threshold))
        print(f"{floods} of {len(files) - unread} images are flooded.\nTable: {table}\nLikeliest: {sheet}")
    if unread:
        raise InputError(f"{unread} of {len(files)} images could not be read. Their rows in {table} are empty.")


def _classify(model: Path, backend: Framework | None, files: Sequence[Path]) -> Iterator[float | InputError]:
    shape, predictor = saved.finished(model).settings.shape, load_predictor(model, backend)

    def read(file: Path) -> Pixels | InputError:
        try:
            return decode(file, shape)
        except InputError as error:
            return error

    images = in_parallel(read, files, "Classifying")
    return (each if isinstance(each, InputError) else flood_probabilities(predictor, [each]).item() for each in images)


def _contact_sheet(likeliest: list[tuple[float, Path]], threshold: float) -> bytes:
    height, width = _THUMBNAIL[0] + _CAPTION, _THUMBNAIL[1]
    size = width * min(len(likeliest), _SHEET_COLUMNS), height * math.ceil(len(likeliest) / _SHEET_COLUMNS)
    sheet = Image.new("RGB", size, "white")
    thumbnails = in_parallel(lambda entry: decode(entry[1], _THUMBNAIL), likeliest, "Drawing the contact sheet")
    for place, ((probability, file), thumbnail) in enumerate(zip(likeliest, thumbnails, strict=True)):
        left, top = place % _SHEET_COLUMNS * width, place // _SHEET_COLUMNS * height
        sheet.paste(Image.fromarray(thumbnail[:, 2:-2]), (left + 2, top + _CAPTION))
        caption = f"{probability:.2f} {NAMES[FLOODED if probability > threshold else DRY]}   {file.name[-28:]}"
        ImageDraw.Draw(sheet).text((left + 4, top + 5), caption, "black", font_size=16)
    sheet.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()
