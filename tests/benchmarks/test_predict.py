"""Using saved models, as whole commands."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from gpuscale_model.flood.data import find_photos
from support import DATA


def test_photographs(benchmark, figure, cores):
    """Enlarged photographs, with a sensor's noise so that they weigh what a camera's files do."""
    photos = find_photos(DATA / "floodnet" if DATA.is_dir() else None, unlabelled=False)
    photos.materialise()
    noise = np.random.default_rng(0).integers(-5, 6, (3000, 4000, 1), np.int16)
    for i, file in enumerate(photos.files[:4]):
        pixels = (np.asarray(Image.open(file).resize((4000, 3000))) + noise).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(cores.folder / f"{i}.jpg", quality=95)
    for count in (20, 200):
        (cores.folder / str(count)).mkdir()
        for i in range(count):
            (cores.folder / f"{count}/{i}.jpg").hardlink_to(cores.folder / f"{i % 4}.jpg")
    cores.run(
        "gpuscale-model", "train", "flood-supervised", "--fraction=0.125", "--epochs=1", "--passes=1", "--out=model"
    )
    cores.env["TF_ENABLE_ONEDNN_OPTS"] = "0"  # With oneDNN, the plain first convolution is many times slower.
    commands = {
        "predict": lambda count: ["gpuscale-model", "predict", "model", count, f"--out=out{count}"],
        "plain loop": lambda count: [sys.executable, Path(__file__).with_name("plain_predict.py"), count],
    }
    runs = benchmark.pedantic(lambda: {n: [cores.timed(*words(c)) for c in (20, 200)] for n, words in commands.items()})
    ms = {name: 1000 * (many[0] - few[0]) / 180 for name, (few, many) in runs.items()}
    figure("size of a 4000 x 3000 JPEG", (cores.folder / "0.jpg").stat().st_size / 1e6, "MB")
    for name, value in ms.items():
        figure(f"{name}, each further photograph", value, "ms")
    figure("predict over the plain loop, each further photograph", ms["plain loop"] / ms["predict"], "x")
    figure("predict over the plain loop, 200 with start-up", runs["plain loop"][1][0] / runs["predict"][1][0], "x")
    for count, (_, peak) in zip((20, 200), runs["predict"], strict=True):
        figure(f"peak memory of predict, {count} photographs", peak, "GB")
