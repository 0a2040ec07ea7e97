"""The one training loop, for every workload and back end."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
from numpy.typing import NDArray

import gpuscale
from gpuscale_model.backends import Backend, Batch, Tensor
from gpuscale_model.cache import ImageCache
from gpuscale_model.feed import Feed
from gpuscale_model.images import Pixels
from gpuscale_model.resnet import load_imagenet
from gpuscale_model.settings import InputError, Settings
from gpuscale_model.workloads import build_network

Array = NDArray[Any]
_WARM_UP = 0.05  # Of the steps.


class Task(Protocol):
    """A workload on a given split of its data. An epoch is a plan for `Feed`."""

    @property
    def settings(self) -> Settings: ...
    @property
    def images(self) -> ImageCache: ...
    @property
    def epoch_size(self) -> int: ...
    def rate(self) -> Any:
        """A number, or a Keras schedule."""

    def loss(self, network: keras.Model, batch: Batch) -> Tensor: ...
    def predict(self, network: keras.Model, batch: Batch) -> Tensor: ...
    def training_epoch(self, epoch: int) -> Batch: ...
    def validation_epoch(self) -> Batch: ...
    def score(self, logits: Array) -> dict[str, float]: ...
    def pictures(self, logits: Array) -> dict[str, Pixels]: ...


def cosine_rate(task: Task) -> Any:
    steps = task.settings.epochs * task.epoch_size // task.settings.batch
    rising = int(steps * _WARM_UP)
    peak = task.settings.rate
    return keras.optimizers.schedules.CosineDecay(peak / 10, steps - rising, warmup_target=peak, warmup_steps=rising)


class Trainer:
    def __init__(self, task: Task, backend: Backend, imagenet: Path | None) -> None:
        self.task, self._backend = task, backend
        self._feed = feed = Feed(task.images, task.settings.shape, backend)
        keras.utils.set_random_seed(task.settings.seed)
        with backend.scope():
            self.network = network = build_network(task.settings)
            if imagenet:
                load_imagenet(network, imagenet)
            self._optimizer = optimizer = keras.optimizers.Adam(task.rate())
            optimizer.build(network.trainable_variables)
        self._steps = backend.train_steps(network, optimizer, lambda *data: task.loss(network, feed.finish(*data)))
        self._predict = backend.predict_step(network, lambda *data: task.predict(network, feed.finish(*data)))
        gpuscale.setup(**backend.facts, resident=feed.resident is not None)

    def rehearse(self) -> None:
        """A step that is undone, and a batch of validation.

        On cores the heap grows once more after the first step, and TensorFlow empties it whenever it has compiled
        something. Both would otherwise slow the second epoch, which is the first that a study times.
        """
        state, size = self.state(), self.task.settings.batch
        first = _rows(self.task.training_epoch(0), np.arange(size))
        self._steps(self._feed.batches(first, size), self._feed.resident)
        self.restore(state)
        if len((plan := self.task.validation_epoch())["sources"]):
            self._logits(plan, 1)

    def train_epoch(self, epoch: int, watch: Callable[[Iterable[Batch]], Iterable[Batch]] = iter) -> float:
        """Returns the mean loss. The batches pass through `watch`."""
        plan, feed, workers = self.task.training_epoch(epoch), self._feed, self._backend.worker.count
        with gpuscale.epoch(plan["sources"].size // workers, devices=self.task.settings.devices) as record:
            losses = self._steps(watch(feed.batches(plan, self.task.settings.batch)), feed.resident)
            # The epoch's only wait for the devices.
            record.loss = loss = float(np.mean([np.asarray(value) for value in losses]))
            record.input_wait_s = feed.wait_s
        if not np.isfinite(loss):
            raise InputError(f"The loss is {loss} in epoch {epoch + 1}. Start again with a lower --rate.")
        return loss

    def validate(self) -> Array:
        """The logits of the held-out samples, which may be none."""
        plan = self.task.validation_epoch()
        if not (count := len(plan["sources"])):
            return np.empty(0)
        with gpuscale.validation(count):
            return self._logits(plan, count)

    def state(self) -> list[Array]:
        """All that the next epoch depends on."""
        return [variable.numpy() for variable in self._variables()]

    def restore(self, state: list[Array]) -> None:
        with self._backend.scope():
            for variable, value in zip(self._variables(), state, strict=True):
                variable.assign(value)

    def gradients(self) -> dict[str, Array]:
        """Each kernel's gradient, averaged over the last ten steps or so: Adam keeps that anyway."""
        means = [variable for variable in self._optimizer.variables if variable.name.endswith("momentum")]
        pairs = zip(self.network.trainable_variables, means, strict=True)
        return {weight.path: mean.numpy() for weight, mean in pairs if weight.name == "kernel"}

    def digest(self) -> str:
        return hashlib.sha256(b"".join(weight.tobytes() for weight in self.network.get_weights())).hexdigest()[:16]

    def _logits(self, plan: Batch, count: int) -> Array:
        size = self.task.settings.batch
        # The last batch is filled up with repeats, so that no replica is empty and nothing compiles again.
        batches = self._feed.batches(_rows(plan, np.arange(count + -count % size) % count), size)
        return np.concatenate([self._predict(batch, self._feed.resident) for batch in batches])[:count]

    def _variables(self) -> list[Any]:
        return [*self.network.variables, *self._optimizer.variables]


def _rows(plan: Batch, rows: Array) -> Batch:
    return {name: values[rows] for name, values in plan.items()}
