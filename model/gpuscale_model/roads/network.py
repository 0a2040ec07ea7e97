"""The post's U-Net, and a lighter one on a pretrained encoder. Both take any size that divides by 16."""

from typing import Any

import keras
from keras import layers, ops

from gpuscale_model import resnet, winograd
from gpuscale_model.backends import Tensor
from gpuscale_model.layers import Norm, Pool
from gpuscale_model.settings import Network, Settings

_LEVELS = 4
_ROAD_PRIOR = keras.initializers.Constant(-2.5)  # Roads are some 7% of the ground, and learning that takes steps.


class Unit(layers.Layer):
    """Reflection pad, 3 x 3 convolution, and PReLU with one slope."""

    def __init__(self, filters: int, **options: Any) -> None:
        super().__init__(**options)
        self.filters = filters

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((3, 3, shape[3], self.filters), name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")
        self.slope = self.add_weight((), keras.initializers.Constant(0.25), name="slope")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
        x = (winograd.convolve if training and winograd.pays(x, self.kernel) else ops.conv)(x, self.kernel) + self.bias
        return self.slope * x + (1 - self.slope) * ops.relu(x)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:3], self.filters


def road_network(settings: Settings) -> keras.Model:
    pixels = keras.Input((None, None, 3), dtype="uint8")
    return keras.Model(
        pixels, _on_resnet(pixels) if settings.network is Network.RESNET else _unet(pixels, settings.width)
    )


def _unet(pixels: Tensor, width: int) -> Tensor:
    x, skips = layers.Rescaling(1 / 255)(pixels), []
    for level in range(_LEVELS + 1):
        x = Pool()(x) if level else x
        for unit in "ab":
            x = Norm(name=f"norm{level}{unit}")(Unit(width << level, name=f"down{level}{unit}")(x))
        skips.append(x)
    for level in reversed(range(_LEVELS)):
        # The post enlarges first. Both steps are linear, so this order gives the same for a quarter of the work.
        x = _join(layers.Conv2D(width << level, 1, name=f"halve{level}")(x), skips[level])
        for unit in "ab":
            x = Unit(width << level, name=f"up{level}{unit}")(x)
    return layers.Conv2D(1, 1, bias_initializer=_ROAD_PRIOR, dtype="float32", name="logit")(x)


def _on_resnet(pixels: Tensor) -> Tensor:
    *skips, x = resnet.encode(pixels, stages=3, frozen=1, adapt=True)
    for level, filters in [(2, 96), (1, 48), (0, 24)]:
        # 1 x 1 convolutions narrow both inputs, so that the 3 x 3 ones are cheap.
        below = layers.UpSampling2D(interpolation="bilinear")(layers.Conv2D(filters, 1, name=f"below{level}")(x))
        x = layers.ReLU()(below + layers.Conv2D(filters, 1, use_bias=False, name=f"skip{level}")(skips[level]))
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False, name=f"up{level}")(x)
        x = layers.ReLU()(Norm(name=f"norm{level}")(x))
    logits = layers.Conv2D(1, 3, padding="same", bias_initializer=_ROAD_PRIOR, dtype="float32", name="logit")(x)
    return layers.UpSampling2D(interpolation="bilinear", dtype="float32")(logits)


def _join(below: Tensor, skip: Tensor) -> Tensor:
    return layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(below), skip])
