"""A saved model: `model.json` and `weights.npz`, which either back end reads."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from gpuscale_model.flood.data import Photos, Split
from gpuscale_model.settings import InputError, Settings

FORMAT = 1


def claim(folder: Path) -> None:
    """Before training, so that no training is lost to a folder that cannot be used."""
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"--out {folder} already exists, and is never overwritten. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create --out {folder} ({error.strerror}). Choose another folder.") from error


def save(folder: Path, network: Any, settings: Settings, photos: Photos, split: Split) -> None:
    np.savez(folder / "weights.npz", **{weight.path: weight.numpy() for weight in network.weights})
    description = {
        "format": FORMAT,
        "settings": dataclasses.asdict(settings),
        "data": {"generated": photos.generated, "fingerprint": photos.fingerprint()},
        "split": {
            part: [photos.files[i].relative_to(photos.root).as_posix() for i in members]
            for part, members in vars(split).items()
        },
    }
    (folder / "model.json").write_text(json.dumps(description, indent=1) + "\n")


def load(folder: Path) -> Any:
    """The network, on whichever back end Keras has: uint8 images in, logits out."""
    from gpuscale_model.flood.network import paper_network

    if (found := json.loads((folder / "model.json").read_text())["format"]) > FORMAT:
        raise InputError(f"{folder} has format {found}, newer than this gpuscale's {FORMAT}. Upgrade gpuscale.")
    network = paper_network()
    with np.load(folder / "weights.npz") as weights:
        network.set_weights([weights[weight.path] for weight in network.weights])
    return network
