"""From an epoch's plan to batches on the devices, prepared while earlier steps run."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from keras import ops

from gpuscale_model.backends import Backend, Batch, Tensor
from gpuscale_model.cache import ImageCache, cores
from gpuscale_model.views import change_on_device, change_on_host

_AHEAD = 2  # Batches being prepared beyond the one in use.
_RESIDENT_SHARE = 0.25  # Of a GPU's memory; the rest is for activations.


def _give_way() -> None:
    """On cores, input should fill the gaps in a step. If it delays one replica, all the others wait too."""
    if sys.platform == "linux":  # Only there is it the thread's own priority.
        os.nice(10)


class Feed:
    """A plan is a batch as long as an epoch, whose `sources` (rows, views) are positions in the cache.

    On cores, the host makes the views. On GPUs the step does, from images that stay on each device if they
    fit there, and that are sent ahead as uint8 if not.
    """

    def __init__(self, images: ImageCache, backend: Backend) -> None:
        self.wait_s = 0.0
        self._images, self._backend = images, backend
        self._on_device = backend.memory_bytes is not None
        self._batchers = ThreadPoolExecutor(_AHEAD, initializer=None if self._on_device else _give_way)
        self._readers = ThreadPoolExecutor(cores())  # Started by the batchers, whose priority they inherit.
        self._views = backend.fuse(self._make_views) if self._on_device else self._make_views
        self.resident: Tensor | None = None
        # All the images or none, so that every fraction of a sweep is fed in the same way.
        if len(images) * np.prod(images.shape) <= (backend.memory_bytes or 0) * _RESIDENT_SHARE:
            self.resident = backend.replicate(self._read({"sources": np.arange(len(images))[:, None]})[:, 0])

    def batches(self, plan: Batch, size: int) -> Iterator[Batch]:
        """Nothing is prepared before the first batch is asked for, so an epoch's time holds all its input."""
        self.wait_s = 0.0
        pending: deque[Future[Batch]] = deque()
        for start in range(0, len(plan["sources"]), size):
            rows = {name: values[start : start + size] for name, values in plan.items()}
            pending.append(self._batchers.submit(self._prepare, rows))
            if len(pending) > _AHEAD:
                yield self._take(pending)
        while pending:
            yield self._take(pending)

    def finish(self, batch: Batch, resident: Tensor | None) -> Batch:
        """The part of making views that runs inside the step."""
        return batch | {"views": self._views(batch, resident)}

    def _make_views(self, batch: Batch, resident: Tensor | None) -> Tensor:
        views = batch["views"] if resident is None else ops.take(resident, batch["sources"], axis=0)
        views = ops.reshape(views, (-1, views.shape[1], *self._images.shape))
        return change_on_device(views, batch["warps"], batch["noise"]) if "warps" in batch else views

    def _take(self, pending: deque[Future[Batch]]) -> Batch:
        start = time.perf_counter()
        batch = pending.popleft().result()
        self.wait_s += time.perf_counter() - start
        return batch

    def _prepare(self, rows: Batch) -> Batch:
        if self.resident is not None:
            return self._backend.shard(rows)
        on_host = {"sources"} if self._on_device else {"sources", "warps", "noise"}
        views = self._read({name: values for name, values in rows.items() if name in on_host})
        rest = {name: values for name, values in rows.items() if name not in on_host}
        return self._backend.shard(rest | {"views": views})

    def _read(self, rows: Batch) -> Tensor:
        sources = rows["sources"]
        views = np.empty((*sources.shape, *self._images.shape), np.uint8)

        def fill(at: tuple[int, ...]) -> None:
            if "warps" in rows:
                image = np.empty_like(views[at])
                self._images.read(sources[at], image)
                change_on_host(image, rows["warps"][at], rows["noise"][at], views[at])
            else:
                self._images.read(sources[at], views[at])

        list(self._readers.map(fill, np.ndindex(sources.shape)))
        # XLA's loops follow an argument's last axis, and one of 3 channels cannot be vectorised.
        return views.reshape(*views.shape[:3], -1)
