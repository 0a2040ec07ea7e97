"""What the training loop needs of a framework. Importing this loads none."""

import ctypes
import gc
import importlib
import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gpuscale_model.settings import DeviceKind, Dtype, Framework, InputError, Settings, install

Tensor = Any
Batch = dict[str, Tensor]
Function = Callable[[Batch, Tensor | None], Tensor]
"""Of a batch and the resident images, if there are any."""
Steps = Callable[[Iterable[Batch], Tensor | None], list[Tensor]]


@dataclass(frozen=True)
class Worker:
    """This process among those of a run, one on each node."""

    rank: int
    count: int
    coordinator: str

    @classmethod
    def from_environment(cls) -> "Worker":
        get = os.environ.get
        coordinator = f"{get('GPUSCALE_ADDRESS')}:{get('GPUSCALE_PORT')}"
        return cls(int(get("GPUSCALE_RANK", 0)), int(get("GPUSCALE_NODES", 1)), coordinator)


class Backend(Protocol):
    """Data parallelism over the devices of all workers."""

    kind: DeviceKind
    worker: Worker
    memory_bytes: int | None
    """Of one device; None for cores, which have none of their own."""
    facts: dict[str, object]
    """Versions and compiler settings, for the record."""

    def scope(self) -> AbstractContextManager[object]:
        """Variables made in here are mirrored on all devices."""

    def shard(self, batch: Batch) -> Batch:
        """Start sending each replica its share of this worker's rows."""

    def replicate(self, array: Tensor) -> Tensor:
        """Put a copy on every device."""

    def fuse(self, function: Function) -> Function:
        """Make sure that all of `function`, which is called inside a step, runs on the device."""

    def train_steps(self, network: Any, optimizer: Any, loss: Function) -> Steps:
        """An update for each batch, by the gradient of `loss`. The losses come without waiting for the devices."""

    def predict_step(self, network: Any, predict: Function) -> Function:
        """`predict` on each replica's rows, joined in order."""

    def trace(self, folder: Path) -> AbstractContextManager[object]:
        """Record a TensorBoard profile."""


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(framework: Framework) -> None:
    for module in (framework.value, "keras", "cv2"):
        if not is_installed(module):
            raise InputError(f"{module} is not installed. {install(framework)}")


def start(settings: Settings) -> Backend:
    """Load the framework, which can be done once in a process, before anything imports Keras."""
    require(settings.backend)
    os.environ["KERAS_BACKEND"] = settings.backend
    # TensorFlow would choose by processor, and the first convolution's form is fast only with oneDNN. But it
    # gives a batch of one image to oneDNN's reference code, which is 200 times as slow.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(settings.batch > settings.devices))
    _reuse_memory()
    if settings.device_kind is not DeviceKind.GPU:
        _take_turns()
    with _quick_imports(settings.backend):
        module = importlib.import_module(f"{__name__}.{settings.backend}")
        import keras

        backend: Backend = module.DataParallel(settings, Worker.from_environment())
        keras.utils.set_random_seed(settings.seed)  # This too looks for TensorFlow.
    # bfloat16 has float32's range, so the loss needs no scaling.
    keras.config.set_dtype_policy("mixed_bfloat16" if settings.dtype is Dtype.MIXED else "float32")
    backend.facts |= {"keras": keras.__version__, "dtype": settings.dtype}
    return backend


def _reuse_memory() -> None:
    """On a CPU, each step frees its large buffers. Faulting them in again is up to a third of the next step."""
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # From malloc.h.
    for option, value in {trim_threshold: -1, mmap_max: 0, arena_max: 1}.items():
        ctypes.CDLL(None).mallopt(option, value)
    # NumPy asks for huge pages under a large array. Untouched it takes no memory, and the heap keeps the advice.
    with suppress(MemoryError):
        np.empty(2 << 30, np.uint8)


def _take_turns() -> None:
    """A waking thread waits its turn. JAX's network thread would take the core, and spin for a fifth of a step."""
    if sys.platform == "linux":
        with suppress(OSError):  # Some containers allow no other policy.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@dataclass(frozen=True)
class _Hidden:
    """An import hook by which these packages seem not to be installed."""

    packages: set[str]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.packages:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def _quick_imports(framework: Framework) -> Iterator[None]:
    """Keras imports each optional package that it finds, the other framework too: seconds at every launch."""
    others = {"jax", "scipy"} if framework is Framework.TENSORFLOW else {"tensorflow"}
    hidden = _Hidden(others | {"matplotlib", "pandas", "torch"})
    sys.meta_path.insert(0, hidden)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Or each full collection walks the frameworks' objects, in the middle of an epoch.
        gc.enable()
        sys.meta_path.remove(hidden)


def choose_kind(settings: Settings, gpus: int, wanted: int) -> DeviceKind:
    """Never cores in place of GPUs that were asked for: their times would pass for GPU times."""
    kind = settings.device_kind or (DeviceKind.GPU if gpus else DeviceKind.CPU)
    if kind is DeviceKind.GPU and gpus < wanted:
        remedy = install("cuda") if settings.backend is Framework.TENSORFLOW else 'pip install "jax[cuda13]"'
        raise InputError(
            f"{settings.backend} sees {gpus} of the {wanted} GPUs asked for. "
            f"If nvidia-smi lists them, the CUDA libraries are missing. {remedy}"
        )
    return kind
