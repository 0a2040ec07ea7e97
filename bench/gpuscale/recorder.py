"""What a training script imports to report its epochs. Standard library only."""

import itertools
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import SupportsFloat

_numbers = itertools.count()
_current = 0


@dataclass(slots=True)
class Record:
    """What is known of an epoch. Set any field inside the `with` block; scalar tensors will do."""

    samples: SupportsFloat | None = None
    devices: int | None = None
    loss: SupportsFloat | None = None
    input_wait_s: float | None = None


def epoch(samples: int | None = None, *, devices: int | None = None) -> AbstractContextManager[Record]:
    """Time one training epoch, in which this process handles `samples` and the job uses `devices`."""
    global _current
    _current = next(_numbers)
    return _timed("epoch", Record(samples, devices))


def validation(samples: int | None = None) -> AbstractContextManager[Record]:
    """Time the validation that follows the latest epoch."""
    return _timed("validation", Record(samples))


def setup(**settings: object) -> None:
    """Record settings that bear on speed, such as the precision or the compiler."""
    _write({"event": "setup", "settings": {name: str(value) for name, value in settings.items()}})


@contextmanager
def _timed(event: str, record: Record) -> Iterator[Record]:
    if "GPUSCALE_EVENTS" not in os.environ:
        yield record
        return
    _wait_for_devices()
    start = time.perf_counter()
    yield record
    _wait_for_devices()
    seconds = time.perf_counter() - start
    fields = {name: value for name in Record.__slots__ if (value := getattr(record, name)) is not None}
    _write({"event": event, "epoch": _current, "seconds": seconds, "end": time.time()} | fields)


def _write(event: Mapping[str, object]) -> None:
    if path := os.environ.get("GPUSCALE_EVENTS"):
        # One unbuffered append, so that the lines of several ranks do not interleave.
        with Path(path).open("ab", buffering=0) as file:
            file.write(json.dumps(event, default=float).encode() + b"\n")


def _wait_for_devices() -> None:
    """Frameworks return before the device has finished, so a clock read alone would time the queueing."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        for device in filter(torch.cuda.memory_reserved, range(torch.cuda.device_count())):
            torch.cuda.synchronize(device)
    # A framework is often imported and not used, and waiting for it would start it and take GPU memory.
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and getattr(eager.context_safe(), "_initialized", False) and eager.executing_eagerly():
        tf = sys.modules["tensorflow"]
        # Its own sync_devices fails on other workers' devices. A name without a job and task is this worker's.
        for name in {device.name.rpartition("/")[2] for device in tf.config.list_logical_devices()}:
            with tf.device(f"/{name}"):
                tf.raw_ops.SyncDevice()
        eager.async_wait()
    if (bridge := sys.modules.get("jax._src.xla_bridge")) and bridge.backends_are_initialized():
        jax = sys.modules["jax"]
        jax.block_until_ready(jax.live_arrays())
