"""The one training loop, for every workload and back end."""

from collections.abc import Iterator
from typing import Any, Protocol

import keras
import numpy as np
from numpy.typing import NDArray

import gpuscale
from gpuscale_model.backends import Backend, Batch, Tensor
from gpuscale_model.cache import ImageCache
from gpuscale_model.feed import Feed
from gpuscale_model.settings import Settings


class Task(Protocol):
    """A workload on a given split of its data. An epoch is a plan for `Feed`."""

    @property
    def settings(self) -> Settings: ...
    def network(self) -> keras.Model: ...
    def optimizer(self) -> keras.Optimizer: ...
    def loss(self, network: keras.Model, batch: Batch) -> Tensor: ...
    def predict(self, network: keras.Model, batch: Batch) -> Tensor: ...
    def training_epoch(self, epoch: int) -> Batch: ...
    def validation_epoch(self) -> Batch: ...
    def score(self, predictions: NDArray[Any]) -> dict[str, float]: ...


class Trainer:
    def __init__(self, task: Task, images: ImageCache, backend: Backend) -> None:
        self._task, self._backend = task, backend
        self._feed = feed = Feed(images, backend)
        with backend.scope():
            self.network = network = task.network()
            optimizer = task.optimizer()
            optimizer.build(network.trainable_variables)
        self._steps = backend.train_steps(network, optimizer, lambda *data: task.loss(network, feed.finish(*data)))
        self._predict = backend.predict_step(network, lambda *data: task.predict(network, feed.finish(*data)))

    def epochs(self) -> Iterator[dict[str, float]]:
        """Train, giving each epoch's loss and validation scores."""
        gpuscale.setup(**self._backend.facts, resident=self._feed.resident is not None)
        for epoch in range(self._task.settings.epochs):
            yield {"loss": self.train_epoch(epoch)} | self.validate()

    def train_epoch(self, epoch: int) -> float:
        plan, feed = self._task.training_epoch(epoch), self._feed
        with gpuscale.epoch(plan["sources"].size, devices=self._backend.replicas) as record:
            losses = self._steps(feed.batches(plan, self._task.settings.batch), feed.resident)
            # The epoch's only wait for the devices.
            record.loss = loss = float(np.mean([np.asarray(value) for value in losses]))
            record.input_wait_s = feed.wait_s
        return loss

    def validate(self) -> dict[str, float]:
        plan, size = self._task.validation_epoch(), self._task.settings.batch
        count = len(plan["sources"])
        if not count:
            return {}
        # The last batch is filled up with repeats, so that no replica is empty and nothing compiles again.
        rows = np.arange(count + -count % size) % count
        with gpuscale.validation(count):
            batches = self._feed.batches({name: values[rows] for name, values in plan.items()}, size)
            outputs = [self._predict(batch, self._feed.resident) for batch in batches]
            return self._task.score(np.concatenate(outputs)[:count])
