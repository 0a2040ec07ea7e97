"""The ResNet-18 encoder, for the flood classifier and the road network."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from gpuscale_model import winograd
from gpuscale_model.backends import Tensor
from gpuscale_model.layers import Norm

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # Of ImageNet's pixels.
# Adam moves each weight by about its rate. Filters of this size then change gently beside a new head's.
_FILTER_RMS = 0.25
_EPSILON = 1e-5  # PyTorch's, in batch norm.


class Convolution(layers.Layer):
    """With its batch norm, which is folded into scale and bias unless it is to `adapt` to the new images."""

    def __init__(
        self, filters: int, size: int, stride: int, source: tuple[str, str], *, adapt: bool, **options: Any
    ) -> None:
        super().__init__(name=source[0].replace(".", "_"), **options)
        self.filters, self.size, self.stride, self.source = filters, size, stride, source
        self.norm = Norm(epsilon=_EPSILON, name="norm") if adapt and self.trainable else None

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((self.size, self.size, shape[3], self.filters), "zeros", name="kernel")
        self.scale = self.add_weight((self.filters,), "ones", trainable=False, name="scale")
        if self.norm:
            self.norm.build(self.compute_output_shape(shape))
        else:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernel = self.kernel * self.scale
        x = ops.pad(x, [(0, 0), *[(self.size // 2,) * 2] * 2, (0, 0)])  # As PyTorch does; "same" is lopsided.
        by_tiles = training and self.trainable and self.stride == 1 and winograd.pays(x, kernel)
        x = winograd.convolve(x, kernel) if by_tiles else ops.conv(x, kernel, self.stride)
        return self.norm(x, training=training) if self.norm else x + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], *(side and -(-side // self.stride) for side in shape[1:3]), self.filters


def encode(pixels: Tensor, stages: int, frozen: int, *, adapt: bool) -> list[Tensor]:
    """The stem's features, at half the size, then each stage's. The first `frozen` of these do not train."""
    x = layers.Rescaling((1 / 255 / _DEVIATION).tolist(), (-_MEAN / _DEVIATION).tolist())(pixels)
    features = [layers.ReLU()(Convolution(64, 7, 2, ("conv1", "bn1"), adapt=adapt, trainable=not frozen)(x))]
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features[0]))
    for stage in range(1, stages + 1):
        for block in range(2):
            stride = 2 if stage > 1 and block == 0 else 1
            x = _block(x, f"layer{stage}.{block}.", 32 << stage, stride, adapt=adapt, trainable=stage >= frozen)
        features.append(x)
    return features


def _block(x: Tensor, prefix: str, filters: int, stride: int, **options: bool) -> Tensor:
    def unit(size: int, stride: int, convolution: str, norm: str) -> Convolution:
        return Convolution(filters, size, stride, (prefix + convolution, prefix + norm), **options)

    y = unit(3, 1, "conv2", "bn2")(layers.ReLU()(unit(3, stride, "conv1", "bn1")(x)))
    shortcut = unit(1, stride, "downsample.0", "downsample.1")(x) if stride > 1 else x
    return layers.ReLU()(y + shortcut)


def load_imagenet(network: keras.Model, file: Path) -> None:
    from safetensors.numpy import load_file

    tensors = load_file(file)
    for layer in network.layers:
        if isinstance(layer, Convolution):
            convolution, norm = layer.source
            kernel = tensors[f"{convolution}.weight"].astype(np.float32).transpose(2, 3, 1, 0)
            gain, bias, mean, variance = (
                tensors[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
            )
            size = np.sqrt(np.mean(kernel**2, (0, 1, 2))) / _FILTER_RMS + 1e-12
            layer.kernel.assign(kernel / size)
            if layer.norm:
                layer.scale.assign(size)
                layer.norm.set_weights([gain, bias, mean, variance])
            else:
                gain = gain / np.sqrt(variance + _EPSILON)
                layer.scale.assign(gain * size)
                layer.bias.assign(bias - gain * mean)
