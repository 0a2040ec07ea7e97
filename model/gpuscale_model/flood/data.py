"""Which photographs there are, and which of them a run trains on."""

import hashlib
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuscale_model.cache import ImageCache, cache_folder, in_parallel
from gpuscale_model.images import is_image
from gpuscale_model.settings import InputError

Indices = NDArray[np.int64]
SHAPE = (750, 1000)
DRY, FLOODED, UNLABELLED = 0, 1, -1
TRAINING_SHARE = 0.8

_FOLDERS = {
    "flooded": FLOODED,
    "nonflooded": DRY,
    "notflooded": DRY,
    "unlabeled": UNLABELLED,
    "unlabelled": UNLABELLED,
}
_GENERATED = {"flooded": 20, "non-flooded": 60, "unlabeled": 40}


@dataclass(frozen=True)
class Photos:
    root: Path
    files: tuple[Path, ...]
    labels: Indices
    generated: bool

    def fingerprint(self) -> str:
        """From names, labels and sizes, so that a copy of the data has the same one."""
        facts = [
            (file.name, int(label), 0 if self.generated else file.stat().st_size)
            for file, label in zip(self.files, self.labels, strict=True)
        ]
        return hashlib.sha256(repr(sorted(facts)).encode()).hexdigest()[:16]

    def cache(self) -> ImageCache:
        if self.generated:
            missing = [i for i, file in enumerate(self.files) if not file.exists()]
            in_parallel(self._generate, missing, "Generating scenes")
        return ImageCache(self.files, SHAPE)

    def _generate(self, index: int) -> None:
        from gpuscale_model.flood.scenes import write_scene

        label = self.labels[index]
        flooded = index % 4 == 0 if label == UNLABELLED else label == FLOODED
        write_scene(self.files[index], SHAPE, seed=index, flooded=flooded)


@dataclass(frozen=True)
class Split:
    """Positions in `Photos.files`."""

    train: Indices
    held_out: Indices
    unlabelled: Indices


def find_photos(root: Path | None, *, unlabelled: bool) -> Photos:
    """The photographs under `root`, labelled by folder; generated ones if there is no root."""
    generated = root is None
    if root is None:
        root = cache_folder() / "generated-flood-1"
        files = [root / name / f"{i:03}.jpg" for name, count in _GENERATED.items() for i in range(count)]
        found = {file: _FOLDERS[_plain(file.parent.name)] for file in files}
    else:
        found = _walk(root)
    for name, label in [("flooded", FLOODED), ("non-flooded", DRY)] + [("unlabeled", UNLABELLED)] * unlabelled:
        if label not in found.values():
            hint = ", or use flood-supervised alone" if label == UNLABELLED else ""
            raise InputError(
                f"{root} has no images in a folder named {name}. Give the folder that holds "
                f"flooded/, non-flooded/ and unlabeled/, at any depth{hint}."
            )
    found = {file: label for file, label in found.items() if unlabelled or label != UNLABELLED}
    return Photos(root, tuple(found), np.array(list(found.values())), generated)


def split(labels: Indices, *, fraction: float, seed: int) -> Split:
    """80% of each subset trains. A smaller fraction is a part of a larger one, with its class mix."""
    train, held_out = {}, {}
    for label in (DRY, FLOODED, UNLABELLED):
        members = np.random.default_rng([seed, label + 1]).permutation(np.flatnonzero(labels == label))
        train[label], held_out[label] = np.split(members, [round(len(members) * TRAINING_SHARE)])

    def share(order: Indices) -> Indices:
        return order[: max(1, math.floor(len(order) * fraction + 1e-9))]

    return Split(
        train=share(_interleave(train[DRY], train[FLOODED])),
        held_out=share(_interleave(held_out[DRY], held_out[FLOODED])),
        unlabelled=share(train[UNLABELLED]),
    )


def _interleave(*classes: Indices) -> Indices:
    """An order in which every prefix holds the classes in proportion."""
    positions = np.concatenate([(np.arange(len(members)) + 0.5) / max(1, len(members)) for members in classes])
    return np.concatenate(classes)[np.argsort(positions, kind="stable")]


def _walk(root: Path) -> dict[Path, int]:
    if not root.is_dir():
        raise InputError(f"--data {root} is not a folder. Leave --data out to use generated images.")
    found: dict[Path, int] = {}
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and _plain(n) not in ("mask", "masks"))
        parents = map(_plain, reversed(Path(folder).relative_to(root).parts))
        label = next((_FOLDERS[name] for name in parents if name in _FOLDERS), None)
        if label is not None:
            found |= {Path(folder, name): label for name in sorted(names) if is_image(name)}
    return found


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
