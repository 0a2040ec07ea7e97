"""What the data sets of all workloads have in common."""

import hashlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuscale_model.cache import ImageCache
from gpuscale_model.images import plain_name
from gpuscale_model.settings import InputError, Settings
from gpuscale_model.threads import in_parallel

Indices = NDArray[np.int64]
TRAIN, VALID, TEST = 0, 1, 2
PARTS = {"train": TRAIN, "training": TRAIN, "val": VALID, "valid": VALID, "validation": VALID}
PARTS |= {"test": TEST, "testing": TEST}


@dataclass(frozen=True)
class Split:
    """Positions in `Dataset.files`."""

    train: Indices
    held_out: Indices
    unlabelled: Indices = field(default_factory=lambda: np.arange(0))


@dataclass(frozen=True)
class Dataset(ABC):
    root: Path
    files: tuple[Path, ...]
    labels: Indices
    """What each file's folder says of it."""
    generated: bool

    @abstractmethod
    def split(self, settings: Settings) -> Split: ...

    def cache(self, settings: Settings) -> ImageCache:
        self.materialise()
        return self._decode(settings)

    def materialise(self) -> None:
        """Generated files are written when they are first needed."""
        missing = [i for i, file in enumerate(self.files) if not file.exists()] if self.generated else []
        list(in_parallel(self._generate, missing, "Generating scenes"))

    def fingerprint(self) -> str:
        """From names, labels and sizes, so that a copy of the data has the same one."""
        pairs = zip(self.files, self.labels.tolist(), strict=True)
        facts = [(file.name, label, 0 if self.generated else _size(file)) for file, label in pairs]
        return hashlib.sha256(repr(sorted(facts)).encode()).hexdigest()[:16]

    def describe_scored(self, scored: int, trained: int) -> str:
        text = f"{scored} {'generated images' if self.generated else f'images of {self.root}'}"
        return text + f", without the {trained} that the model trained on" * bool(trained)

    @abstractmethod
    def _generate(self, index: int) -> None: ...

    @abstractmethod
    def _decode(self, settings: Settings) -> ImageCache: ...


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise InputError(f"--data {root} is not a folder. Leave --data out to use generated images.")


def part_of(file: Path, root: Path) -> int:
    """By the folders between the two. Kaggle keeps the masks of val/ in val_labels/."""
    names = (plain_name(name).removesuffix("labels") for name in reversed(file.parent.relative_to(root).parts))
    return next((PARTS[name] for name in names if name in PARTS), TRAIN)


def hold_out(members: Indices, share: float) -> tuple[Indices, Indices]:
    """Those that train, at least one, and the rest."""
    cut = max(1, round(len(members) * (1 - share)))
    return members[:cut], members[cut:]


def first_part(order: Indices, fraction: float) -> Indices:
    return order[: max(1, math.floor(len(order) * fraction + 1e-9))]


def cycle(rng: np.random.Generator, members: Indices, count: int) -> Indices:
    """`count` draws in shuffled rounds, so that no member comes twice before all have come once."""
    rounds = np.tile(members, (count // len(members) + 1, 1))
    return rng.permuted(rounds, axis=1).ravel()[:count]


def _size(file: Path) -> int:
    if not file.exists():
        raise InputError(f"{file} is a link to nothing. Replace or remove it.")
    return file.stat().st_size
