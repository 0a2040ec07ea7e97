"""The choices that define a training run."""

from dataclasses import dataclass
from enum import StrEnum


class InputError(Exception):
    """The user's input cannot be used. The message says why, and what to do."""


def install(extra: str) -> str:
    return f'Install gpuscale with its {extra} extra; in a clone: pip install ".[{extra}]"'


class Workload(StrEnum):
    SUPERVISED = "flood-supervised"
    SEMI = "flood-semi"
    ROADS = "roads"


class Network(StrEnum):
    PAPER = "paper"
    SIMPLE = "simple"
    RESNET = "resnet18"
    UNET = "unet"


class Recipe(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


class Framework(StrEnum):
    TENSORFLOW = "tensorflow"
    JAX = "jax"


class Augment(StrEnum):
    FULL = "full"
    NONE = "none"


class Dtype(StrEnum):
    FLOAT32 = "float32"
    MIXED = "mixed"


class DeviceKind(StrEnum):
    GPU = "gpu"
    CPU = "cpu"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`recipes.choose` fills in what has no default here."""

    workload: Workload
    network: Network
    recipe: Recipe = Recipe.DEFAULT
    weights: str | None = None
    """ImageNet's, for ResNet-18: a folder, a file, or a name on Hugging Face."""
    shape: tuple[int, int]
    """Height and width of what the network trains on: a whole photograph, or a crop of a scene."""
    width: int = 32
    """Channels of the U-Net's first level."""
    batch: int
    rate: float
    epochs: int
    epoch_samples: int = 0
    """What an epoch should hold if `passes` is None, so that a small data set trains as long as a larger one."""
    passes: int | None = None
    """Over the data in one epoch."""
    threshold: float = 0.5
    fraction: float = 1.0
    holdout: float = 0.2
    labels: int | None = None
    """The number of training images that keep their label."""
    max_blank: float = 0.5
    """A training scene with a larger share of blank is dropped."""
    seed: int = 0
    augment: Augment = Augment.FULL
    dtype: Dtype = Dtype.FLOAT32
    backend: Framework = Framework.TENSORFLOW
    device_kind: DeviceKind | None = None
    """None takes GPUs where the framework sees any."""
    devices: int = 1

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise InputError(f"--fraction {self.fraction:g} is outside (0, 1]. Use 0.25 for a quarter.")
        if not 0 <= self.holdout < 1:
            raise InputError(f"--holdout {self.holdout:g} is outside [0, 1). Use 0.2 for a fifth.")
        if self.batch == 1 and self.network is Network.RESNET:
            raise InputError("resnet18 compares the images of a batch, so --batch 1 learns nothing. Use 2 or more.")
        if spare := self.batch % self.devices:
            raise InputError(
                f"--batch {self.batch} does not divide among {self.devices} devices. "
                f"Use {self.batch - spare + self.devices}."
            )

    def epoch_size(self, images: int) -> int:
        """The labelled samples of an epoch, in full batches, when `images` train."""
        size = images * self.passes if self.passes else max(images, self.epoch_samples)
        return size // self.batch * self.batch
