"""The flood paper's two networks, and a pretrained one."""

from typing import Any

import keras
from keras import layers, ops

from gpuscale_model import resnet
from gpuscale_model.backends import Tensor
from gpuscale_model.layers import Norm, Pool, on_jax
from gpuscale_model.settings import Network, Settings

_SIZE, _STRIDE, _FILTERS = 25, 10, 16
_GREY = 0.45


class FirstConvolution(layers.Layer):
    """25 x 25 with stride 10 over uint8 pixels scaled to 0..1: nearly all of the network's work.

    Libraries run that shape badly, having only 3 channels to vectorise over. Both forms below are the
    same function of the same weights.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.kernel = self.add_weight(name="kernel", shape=(_SIZE, _SIZE, 3, _FILTERS), initializer="truncated_normal")
        self.bias = self.add_weight(name="bias", shape=(_FILTERS,), initializer="zeros")

    def call(self, pixels: Tensor) -> Tensor:
        form = as_product if on_jax() else as_strips
        # The bias counts from mid-grey, or each step of so wide a kernel would also shift all its outputs.
        bias = self.bias - _GREY * ops.sum(self.kernel, (0, 1, 2))
        return form(pixels, self.kernel / 255) + bias  # Scaling the kernel spares a pass over the pixels.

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


def flood_network(settings: Settings) -> keras.Model:
    pixels = keras.Input((*settings.shape, 3), dtype="uint8")
    if settings.network is Network.RESNET:
        features = _resnet_features(pixels)
    elif settings.network is Network.SIMPLE:
        features = _paper_features(layers.Rescaling(1 / 255)(pixels), layers.Conv2D(16, 5, strides=2, name="conv1"))
    else:
        features = _paper_features(pixels, FirstConvolution(name="conv1"))
    start = "zeros" if settings.network is Network.RESNET else "glorot_uniform"  # Noise would spoil the encoder.
    return keras.Model(pixels, layers.Dense(1, kernel_initializer=start, dtype="float32", name="logit")(features))


def _paper_features(x: Tensor, first: layers.Layer) -> Tensor:
    rest = layers.Conv2D(16, 5, strides=2, name="conv2"), layers.Conv2D(32, 5, strides=2, name="conv3")
    for number, convolution in enumerate([first, *rest], 1):
        x = Pool()(Norm(name=f"norm{number}")(layers.ReLU()(convolution(x))))
    return layers.Dense(64, activation="relu", name="dense")(layers.Flatten()(x))


def _resnet_features(pixels: Tensor) -> Tensor:
    """Water is a texture, which the early stages see best, so every stage is pooled. The last three train."""
    # A few dozen floods in small batches would only spoil ImageNet's statistics.
    _, *stages = resnet.encode(pixels, stages=4, frozen=2, adapt=False)
    pooled = layers.Concatenate()([layers.GlobalAveragePooling2D(keepdims=True)(stage) for stage in stages])
    return layers.Flatten()(Norm(name="norm")(pooled))
