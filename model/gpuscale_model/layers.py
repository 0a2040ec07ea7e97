"""Layers that the networks share."""

from typing import Any

import keras
from keras import layers, ops

from gpuscale_model.backends import Tensor


def on_jax() -> bool:
    return bool(keras.backend.backend() == "jax")


def batch_mean(rows: Tensor, axes: list[int]) -> Tensor:
    """The mean over all replicas' rows, which JAX takes by itself."""
    return ops.moments(rows, axes, synchronized=not on_jax())[0]


class Norm(layers.BatchNormalization):
    """Batch norm whose statistics span all replicas."""

    def __init__(self, **options: Any) -> None:
        # Keras's momentum of 0.99 would leave the statistics stale after a few hundred steps.
        super().__init__(momentum=0.9, **options)

    def _moments(self, x: Tensor, mask: None) -> tuple[Tensor, Tensor]:
        # Rows first: one float32 sum over a whole batch loses four digits, and other ones at each replica count.
        mean, square = ops.unstack(batch_mean(ops.stack([ops.mean(x, 2), ops.mean(x * x, 2)]), [1, 2]))
        return mean, ops.relu(square - mean * mean)


class Pool(layers.MaxPooling2D):
    """2 x 2 max-pool. XLA differentiates a reshape and a maximum four times as fast as its own pooling."""

    def call(self, x: Tensor) -> Tensor:
        if not on_jax():
            return super().call(x)
        rows, columns = x.shape[1] // 2, x.shape[2] // 2
        return ops.max(ops.reshape(x[:, : 2 * rows, : 2 * columns], (-1, rows, 2, columns, 2, x.shape[3])), (2, 4))
