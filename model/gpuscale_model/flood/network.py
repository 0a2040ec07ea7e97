"""The flood paper's network."""

from typing import Any

import keras
from keras import layers, ops

from gpuscale_model.backends import Tensor
from gpuscale_model.flood.data import SHAPE

_SIZE, _STRIDE, _FILTERS = 25, 10, 16


class FirstConvolution(layers.Layer):
    """25 x 25 with stride 10 over uint8 pixels scaled to 0..1: nearly all of the network's work.

    Libraries run that shape badly, having only 3 channels to vectorise over. Both forms below are the
    same function of the same weights.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.kernel = self.add_weight(name="kernel", shape=(_SIZE, _SIZE, 3, _FILTERS))
        self.bias = self.add_weight(name="bias", shape=(_FILTERS,), initializer="zeros")

    def call(self, pixels: Tensor) -> Tensor:
        form = as_product if _on_jax() else as_strips
        return form(pixels, self.kernel / 255) + self.bias  # Scaling the kernel spares a pass over the pixels.

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], (shape[1] - _SIZE) // _STRIDE + 1, (shape[2] - _SIZE) // _STRIDE + 1, _FILTERS


def as_strips(pixels: Tensor, kernel: Tensor) -> Tensor:
    """Five neighbouring pixels count as one of 15 channels: no copy, and no wasted arithmetic."""
    _, height, width, _ = pixels.shape
    strips = ops.cast(ops.reshape(pixels, (-1, height, width // 5, 15)), kernel.dtype)
    return ops.conv(strips, ops.reshape(kernel, (_SIZE, 5, 15, _FILTERS)), strides=(_STRIDE, 2))


def as_product(pixels: Tensor, kernel: Tensor) -> Tensor:
    """One matrix product of 10 x 10 blocks with the kernel's nine blocks, then a shifted sum.

    It does half as much arithmetic again, but XLA's weight gradient of a strided convolution is far slower.
    """
    rows, columns = pixels.shape[1] // _STRIDE, pixels.shape[2] // _STRIDE
    blocks = ops.transpose(ops.reshape(pixels, (-1, rows, _STRIDE, columns, 30)), (0, 1, 3, 2, 4))
    kernel = ops.reshape(ops.pad(kernel, ((0, 5), (0, 5), (0, 0), (0, 0))), (3, _STRIDE, 3, 30, _FILTERS))
    kernel = ops.reshape(ops.transpose(kernel, (1, 3, 0, 2, 4)), (300, 9 * _FILTERS))
    parts = ops.matmul(ops.cast(ops.reshape(blocks, (-1, 300)), kernel.dtype), kernel)
    parts = ops.reshape(parts, (-1, rows, columns, 9 * _FILTERS))
    parts = sum(part[:, i : i + rows - 2] for i, part in enumerate(ops.split(parts, 3, -1)))
    return sum(part[:, :, j : j + columns - 2] for j, part in enumerate(ops.split(parts, 3, -1)))


class Norm(layers.BatchNormalization):
    """Batch norm whose statistics span all replicas, as JAX's do by themselves."""

    def __init__(self, **options: Any) -> None:
        # Keras's momentum of 0.99 would leave the statistics stale after a few hundred steps.
        super().__init__(momentum=0.9, synchronized=not _on_jax(), **options)

    def _moments(self, x: Tensor, mask: None) -> tuple[Tensor, Tensor]:
        # Rows first: one float32 sum over a whole batch loses four digits, and other ones at each replica count.
        rows = ops.stack([ops.mean(x, 2), ops.mean(x * x, 2)])
        mean, square = ops.unstack(ops.moments(rows, [1, 2], synchronized=self.synchronized)[0])
        return mean, ops.relu(square - mean * mean)


class Pool(layers.Layer):
    """2 x 2 max-pool. XLA differentiates a reshape and a maximum four times as fast as its own pooling."""

    def call(self, x: Tensor) -> Tensor:
        if not _on_jax():
            return ops.max_pool(x, 2)
        rows, columns = x.shape[1] // 2, x.shape[2] // 2
        return ops.max(ops.reshape(x[:, : 2 * rows, : 2 * columns], (-1, rows, 2, columns, 2, x.shape[3])), (2, 4))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], shape[1] // 2, shape[2] // 2, shape[3]


def _on_jax() -> bool:
    return bool(keras.backend.backend() == "jax")


def paper_network() -> keras.Model:
    """uint8 images in, the logit of "flooded" out. Saved weights are known by these layer names."""
    convolutions = [
        FirstConvolution(name="conv1"),
        layers.Conv2D(16, 5, strides=2, name="conv2"),
        layers.Conv2D(32, 5, strides=2, name="conv3"),
    ]
    x = pixels = keras.Input((*SHAPE, 3), dtype="uint8")
    for number, convolution in enumerate(convolutions, 1):
        x = Pool()(Norm(name=f"norm{number}")(layers.ReLU()(convolution(x))))
    x = layers.Dense(64, activation="relu", name="dense")(layers.Flatten()(x))
    return keras.Model(pixels, layers.Dense(1, dtype="float32", name="logit")(x))
