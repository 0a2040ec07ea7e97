"""Which photographs there are, and which of them a run trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuscale_model.cache import ImageCache, cache_folder
from gpuscale_model.data import TRAIN, Dataset, Indices, Split, first_part, hold_out, part_of, require_folder
from gpuscale_model.images import decode, images_under, note_left_out, plain_name
from gpuscale_model.settings import InputError, Recipe, Settings

DRY, FLOODED, UNLABELLED = 0, 1, -1
NAMES = {FLOODED: "flooded", DRY: "non-flooded", UNLABELLED: "unlabeled"}
MASK_FOLDERS = frozenset({"mask", "masks"})

_FOLDERS = {plain_name(name): label for label, name in NAMES.items()} | {"notflooded": DRY, "unlabelled": UNLABELLED}
_GENERATED = {FLOODED: 20, DRY: 60, UNLABELLED: 40}


@dataclass(frozen=True)
class Photos(Dataset):
    def split(self, settings: Settings) -> Split:
        """Labelled images in a validation or test folder are the held-out ones, and never train."""
        apart = np.array([part_of(file, self.root) != TRAIN for file in self.files]) & (self.labels != UNLABELLED)
        if apart[self.labels != UNLABELLED].all():
            raise InputError(f"{self.root} has only validation and test images. Give the folder that holds train/.")
        return split(self.labels, settings, np.flatnonzero(apart) if apart.any() else None)

    def folds(self, count: int, seed: int, *, consecutive: bool) -> Iterator[Indices]:
        """The test images of each fold. Each class is cut into equal parts, at random or in order of name."""
        classes = [shuffled(self.labels, label, seed) for label in (DRY, FLOODED)]
        if count > len(rarer := min(classes, key=len)):
            raise InputError(f"--folds {count} needs as many images of each class, and one has {len(rarer)}.")
        if consecutive:
            # Numbers in names are in order only among names of one length.
            names = [(len(file.stem), file.stem) for file in self.files]
            classes = [np.array(sorted(members, key=names.__getitem__)) for members in classes]
        return map(np.concatenate, zip(*(np.array_split(members, count) for members in classes), strict=True))

    def _generate(self, index: int) -> None:
        from gpuscale_model.scenes import write_flood_scene

        label = self.labels[index]
        flooded = index % 4 == 0 if label == UNLABELLED else label == FLOODED
        write_flood_scene(self.files[index], seed=index, flooded=flooded)

    def _decode(self, settings: Settings) -> ImageCache:
        name = "photos-{}x{}".format(*settings.shape)
        return ImageCache(name, [(file,) for file in self.files], lambda i: decode(self.files[i], settings.shape))


def find_photos(root: Path | None, *, unlabelled: bool) -> Photos:
    """The photographs under `root`, labelled by folder; generated ones if there is no root."""
    generated = root is None
    if root is None:
        root = cache_folder() / "generated-flood-1"
        found = {root / NAMES[label] / f"{i:03}.jpg": label for label, n in _GENERATED.items() for i in range(n)}
    else:
        found = _walk(root, unlabelled)
    for label in (FLOODED, DRY):
        if label not in found.values():
            raise InputError(
                f"{root} has no images in a folder named {NAMES[label]}. Give the folder that holds "
                "flooded/, non-flooded/ and any unlabeled/, at any depth."
            )
    found = {file: label for file, label in found.items() if unlabelled or label != UNLABELLED}
    return Photos(root, tuple(found), np.array(list(found.values())), generated)


def split(labels: Indices, settings: Settings, test: Indices | None = None) -> Split:
    """A smaller fraction is a part of a larger one, with its class mix. `test` replaces the random hold-out."""
    dry, flooded, unlabelled = (shuffled(labels, label, settings.seed) for label in (DRY, FLOODED, UNLABELLED))
    if test is not None:
        dry, flooded = (members[~np.isin(members, test)] for members in (dry, flooded))
    if settings.recipe is Recipe.PAPER:
        dry, flooded = dry[: len(flooded)], flooded[: len(dry)]
        unlabelled, _ = hold_out(unlabelled, settings.holdout)
    if test is None:
        (dry, held_dry), (flooded, held_flooded) = (hold_out(members, settings.holdout) for members in (dry, flooded))
        test = first_part(_interleave(held_dry, held_flooded), settings.fraction)
    train = first_part(_interleave(dry, flooded), settings.fraction)
    train, stripped = np.split(train, [settings.labels or len(train)])
    if settings.labels and len(set(labels[train])) < 2:
        raise InputError(f"--labels {settings.labels} keeps images of only one class. Keep more.")
    return Split(train, test, np.concatenate([first_part(unlabelled, settings.fraction), stripped]))


def shuffled(labels: Indices, label: int, seed: int) -> Indices:
    return np.random.default_rng([seed, label + 1]).permutation(np.flatnonzero(labels == label))


def _interleave(*classes: Indices) -> Indices:
    """An order in which every prefix holds the classes in proportion."""
    positions = np.concatenate([(np.arange(len(members)) + 0.5) / max(1, len(members)) for members in classes])
    return np.concatenate(classes)[np.argsort(positions, kind="stable")]


def _walk(root: Path, unlabelled: bool) -> dict[Path, int]:
    require_folder(root)
    found: dict[Path, int] = {}
    strays = []
    for file in images_under(root, MASK_FOLDERS):
        parents = map(plain_name, reversed(file.parent.relative_to(root).parts))
        if (label := next((_FOLDERS[name] for name in parents if name in _FOLDERS), None)) is not None:
            found[file] = label
        else:
            strays.append(file)
    note_left_out(strays, "no folder named flooded, non-flooded or unlabeled holds them")
    if unlabelled and plain_name(root.resolve().name) in ("labeled", "labelled"):  # FloodNet keeps the rest beside it.
        beside = [path for path in root.resolve().parent.iterdir() if _FOLDERS.get(plain_name(path.name)) == UNLABELLED]
        found |= {file: UNLABELLED for path in beside if path.is_dir() for file in images_under(path, MASK_FOLDERS)}
    return found
