"""The choices that define a training run."""

from dataclasses import dataclass
from enum import StrEnum


class InputError(Exception):
    """The user's input cannot be used. The message says why, and what to do."""


class Workload(StrEnum):
    SUPERVISED = "flood-supervised"
    SEMI = "flood-semi"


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


@dataclass(frozen=True)
class Settings:
    workload: Workload = Workload.SUPERVISED
    backend: Framework = Framework.TENSORFLOW
    device_kind: DeviceKind | None = None
    """None takes GPUs where the framework sees any."""
    devices: int = 1
    batch: int = 8
    fraction: float = 1.0
    epochs: int = 20
    seed: int = 0
    augment: Augment = Augment.FULL
    dtype: Dtype = Dtype.FLOAT32
    passes: int = 1
    """Over the data in one epoch. A fast GPU finishes one pass too soon to be timed."""

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise InputError(f"--fraction {self.fraction:g} is outside (0, 1]. Use 0.25 for a quarter.")
        if spare := self.batch % self.devices:
            raise InputError(
                f"--batch {self.batch} does not divide among {self.devices} devices. "
                f"Use {self.batch - spare + self.devices}."
            )
