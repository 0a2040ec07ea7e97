"""A model's folder: `model.json`, and `weights.npz` or, until training ends, `checkpoint.npz`."""

import io
import json
import os
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from gpuscale_model.data import Dataset, Indices, Split
from gpuscale_model.files import write_atomically
from gpuscale_model.images import decode
from gpuscale_model.settings import InputError, Settings
from gpuscale_model.threads import in_parallel
from gpuscale_model.workloads import build_network

FORMAT = 1
DESCRIPTION, WEIGHTS, CHECKPOINT = "model.json", "weights.npz", "checkpoint.npz"
_THUMBNAIL, _LEVELS_APART = (3, 4), 8
History = list[dict[str, float]]
"""Each epoch's loss and validation scores."""


@dataclass(frozen=True)
class Description:
    format: int
    settings: Settings
    generated: bool
    fingerprint: str
    split: dict[str, dict[str, str]]
    """For each part, its files' paths within the data and their thumbnails, as RGB in hexadecimal."""

    def unseen(self, data: Dataset) -> Indices:
        """The files that training did not use: not under another name, and not saved again at another size."""
        data.materialise()
        used = {*self.split["train"].items(), *self.split["unlabelled"].items()}
        same, namesakes = {thumbnail for _, thumbnail in used}, defaultdict(list)
        for name, thumbnail in used:
            namesakes[Path(name).stem].append(thumbnail)
        seen = [
            own in same or any(_resembles(own, other) for other in namesakes[file.stem])
            for file, own in zip(data.files, _thumbnails(data.files), strict=True)
        ]
        if all(seen):
            raise InputError(
                f"The model trained on every image in {data.root}, so a score would flatter it. Use others."
            )
        return np.flatnonzero(np.logical_not(seen))


_DESCRIPTION = TypeAdapter(Description)


def describe(folder: Path, settings: Settings, data: Dataset, split: Split) -> None:
    parts = {}
    for part, members in vars(split).items():
        files = [data.files[member] for member in members]
        parts[part] = dict(zip((os.path.relpath(file, data.root) for file in files), _thumbnails(files), strict=True))
    description = Description(FORMAT, settings, data.generated, data.fingerprint(), parts)
    text = json.dumps(_DESCRIPTION.dump_python(description), indent=1)
    write_atomically(folder / DESCRIPTION, f"{text}\n".encode())


def read_description(folder: Path) -> Description:
    try:
        fields = json.loads((folder / DESCRIPTION).read_bytes())
        if isinstance(fields, dict) and isinstance(found := fields.get("format"), int) and found > FORMAT:
            raise InputError(f"{folder} has format {found}, newer than this gpuscale's {FORMAT}. Upgrade gpuscale.")
        return _DESCRIPTION.validate_python(fields)
    except OSError as error:
        raise InputError(f"{folder} is not a model's folder ({DESCRIPTION}: {error.strerror}).") from error
    except ValueError as error:
        cause = "{loc}: {msg}".format_map(error.errors()[0]) if isinstance(error, ValidationError) else error
        raise InputError(f"{folder / DESCRIPTION} is damaged: {cause}.") from error


def write_checkpoint(folder: Path, state: list[NDArray[Any]], history: History) -> None:
    _write(folder / CHECKPOINT, {"history": json.dumps(history)} | {str(i): array for i, array in enumerate(state)})


def read_checkpoint(folder: Path) -> tuple[list[NDArray[Any]], History]:
    """Both are empty before the first epoch has ended."""
    if not (folder / CHECKPOINT).exists():
        return [], []
    arrays = _read(folder / CHECKPOINT)
    history = json.loads(arrays.pop("history").item())
    return list(arrays.values()), history


def finish(folder: Path, network: Any) -> None:
    _write(folder / WEIGHTS, {weight.path: weight.numpy() for weight in network.weights})
    (folder / CHECKPOINT).unlink()


def finished(folder: Path) -> Description:
    description = read_description(folder)
    if not (folder / WEIGHTS).exists():
        raise InputError(f"{folder} has no {WEIGHTS}. Finish it: gpuscale-model train, with --out {folder} --resume")
    return description


def load(folder: Path) -> Any:
    """The network, on whichever back end Keras has: uint8 images in, logits out."""
    network, weights = build_network(finished(folder).settings), _read(folder / WEIGHTS)
    if {name: array.shape for name, array in weights.items()} != {w.path: tuple(w.shape) for w in network.weights}:
        raise InputError(f"{folder / WEIGHTS} is not of the network that {DESCRIPTION} describes.")
    network.set_weights([weights[weight.path] for weight in network.weights])
    return network


def _thumbnails(files: Sequence[Path]) -> list[str]:
    return list(in_parallel(lambda file: decode(file, _THUMBNAIL).tobytes().hex(), files, "Reading images"))


def _resembles(first: str, second: str) -> bool:
    return max(abs(a - b) for a, b in zip(bytes.fromhex(first), bytes.fromhex(second), strict=True)) <= _LEVELS_APART


def _write(path: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())


def _read(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}).") from error
