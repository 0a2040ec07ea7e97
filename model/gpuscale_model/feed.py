"""From an epoch's plan to batches on the devices, prepared while earlier steps run."""

import math
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from keras import ops

from gpuscale_model.backends import Backend, Batch, Tensor
from gpuscale_model.cache import ImageCache
from gpuscale_model.threads import ahead, cores
from gpuscale_model.views import change_on_device, change_on_host

_AHEAD = 2  # Batches being prepared beyond the one in use.
_RESIDENT_SHARE = 0.25  # Of a GPU's memory; the rest is for activations.


def _give_way() -> None:
    """On cores, input should fill the gaps in a step. If it delays one replica, all the others wait too."""
    if sys.platform == "linux":  # Only there is it the thread's own priority.
        os.nice(10)


class Feed:
    """A plan is a batch as long as an epoch, whose `sources` (rows, views) are positions in the cache.

    A view of `size` is a whole image, or the window at its `corners`. On cores, the host changes the views.
    On GPUs the step does, from whole images that stay on each device if they fit, or from uint8 sent ahead.
    """

    def __init__(self, images: ImageCache, size: tuple[int, int], backend: Backend) -> None:
        self.wait_s = 0.0
        self._images, self._shape, self._backend = images, (*size, images.shapes[0][2]), backend
        self._on_device = backend.memory_bytes is not None
        self._batchers = ThreadPoolExecutor(_AHEAD, initializer=None if self._on_device else _give_way)
        self._readers = ThreadPoolExecutor(cores())  # Started by the batchers, whose priority they inherit.
        self._views = backend.fuse(self._make_views) if self._on_device else self._make_views
        self.resident: Tensor | None = None
        # All the images or none, so that every fraction of a sweep is fed in the same way.
        fits = len(images) * math.prod(self._shape) <= (backend.memory_bytes or 0) * _RESIDENT_SHARE
        if fits and set(images.shapes) == {self._shape}:
            self.resident = backend.replicate(self._read({"sources": np.arange(len(images))[:, None]})[:, 0])

    def batches(self, plan: Batch, size: int) -> Iterator[Batch]:
        """Nothing is prepared before the first batch is asked for, so an epoch's time holds all its input."""
        worker = self._backend.worker
        share = size // worker.count
        starts = range(worker.rank * share, len(plan["sources"]), size)
        own = ({name: values[start : start + share] for name, values in plan.items()} for start in starts)
        self.wait_s, asked = 0.0, time.perf_counter()
        for batch in ahead(self._batchers, self._prepare, own, _AHEAD):
            self.wait_s += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def finish(self, batch: Batch, resident: Tensor | None) -> Batch:
        """The part of making views that runs inside the step."""
        return batch | {"views": self._views(batch, resident)}

    def _make_views(self, batch: Batch, resident: Tensor | None) -> Tensor:
        views = batch["views"] if resident is None else ops.take(resident, batch["sources"], axis=0)
        views = ops.reshape(views, (-1, views.shape[1], *self._shape))
        return change_on_device(views, batch["warps"], batch.get("noise")) if "warps" in batch else views

    def _prepare(self, rows: Batch) -> Batch:
        if self.resident is not None:
            return self._backend.shard(rows)
        on_host = {"sources", "corners"} | (set() if self._on_device else {"warps", "noise"})
        views = self._read({name: values for name, values in rows.items() if name in on_host})
        rest = {name: values for name, values in rows.items() if name not in on_host}
        return self._backend.shard(rest | {"views": views})

    def _read(self, rows: Batch) -> Tensor:
        views = np.empty((*rows["sources"].shape, *self._shape), np.uint8)

        def fill(at: tuple[int, ...]) -> None:
            view = {name: values[at] for name, values in rows.items()}
            image = np.empty_like(views[at]) if "warps" in view else views[at]
            self._images.read(view["sources"], image, view.get("corners", (0, 0)))
            if "warps" in view:
                change_on_host(image, view["warps"], view.get("noise"), views[at])

        list(self._readers.map(fill, np.ndindex(views.shape[:2])))
        # XLA's loops follow an argument's last axis, and one of 3 channels cannot be vectorised.
        return views.reshape(*views.shape[:3], -1)
