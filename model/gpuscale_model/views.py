"""Augmented views: rotation, translation, reflection and noise.

The changes are drawn as numbers, then applied by OpenCV on cores or by `keras.ops` on a GPU. Each is
several times as slow in the other's place, and both give the same pixels.
"""

import functools
import math

import cv2
import numpy as np
from keras import ops
from numpy.typing import NDArray

from gpuscale_model.backends import Batch, Tensor
from gpuscale_model.images import Pixels

MAX_ROTATION_DEGREES = 25
MAX_SHIFT = 0.1  # Of the width and height.
NOISE_LEVELS = 5  # Standard deviation, out of 255.
_NOISE_OFFSETS = 1 << 16


def draw_changes(rng: np.random.Generator, views: tuple[int, ...], shape: tuple[int, int]) -> Batch:
    """For each view, the 2 x 3 map from its (x, y) to its source's, and a place in the noise bank."""
    size = np.array(shape[::-1])
    angle = np.radians(rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES, views))
    rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], -1)
    linear = rotation.reshape(*views, 2, 2) * rng.choice([-1, 1], (*views, 1, 2))
    centre = (size - 1) / 2
    offset = centre - linear @ centre + rng.uniform(-MAX_SHIFT, MAX_SHIFT, (*views, 2)) * size
    return {
        "warps": np.concatenate([linear, offset[..., None]], -1).astype(np.float32),
        "noise": rng.integers(0, _NOISE_OFFSETS, views, np.int32),
    }


def draw_turns(rng: np.random.Generator, views: tuple[int, ...], side: int) -> Batch:
    """Maps for the eight flips and quarter turns of a square, which move each pixel onto another."""
    linear = np.array([np.eye(2), np.eye(2)[::-1]])[rng.integers(2, size=views)] * rng.choice([-1, 1], (*views, 1, 2))
    offset = (side - 1) * (linear.sum(-1, keepdims=True) < 0)
    return {"warps": np.concatenate([linear, offset], -1).astype(np.float32)}


@functools.cache
def noise_bank(shape: tuple[int, ...]) -> NDArray[np.int8]:
    """Drawing fresh noise would take longer than the training step; a window into this takes no time."""
    normal = np.random.default_rng(0).standard_normal(math.prod(shape) + _NOISE_OFFSETS, np.float32)
    return np.rint(normal * NOISE_LEVELS).astype(np.int8)


@functools.cache
def _signed_parts(shape: tuple[int, ...]) -> tuple[Pixels, Pixels]:
    """OpenCV's fast saturating arithmetic needs uint8 on both sides."""
    bank = noise_bank(shape)
    return np.maximum(bank, 0).astype(np.uint8), np.maximum(-bank, 0).astype(np.uint8)


def change_on_host(image: Pixels, warp: NDArray[np.float32], noise: int | None, out: Pixels) -> None:
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(image, warp, image.shape[1::-1], out, flags, cv2.BORDER_REPLICATE)
    if noise is not None:
        up, down = (part[noise : noise + out.size].reshape(out.shape) for part in _signed_parts(out.shape))
        cv2.subtract(cv2.add(out, up, out), down, out)


def change_on_device(images: Tensor, warps: Tensor, noise: Tensor | None) -> Tensor:
    """`images` is (batch, views, height, width, channels). Outside the source, its edge goes on."""
    _, views, height, width, channels = images.shape
    x, y = ops.arange(width, dtype="float32"), ops.arange(height, dtype="float32")[:, None]
    terms = ops.reshape(warps, (-1, 2, 3, 1, 1))
    source = ops.cast(ops.round(terms[:, :, 0] * x + terms[:, :, 1] * y + terms[:, :, 2]), "int32")
    column, row = ops.clip(source[:, 0], 0, width - 1), ops.clip(source[:, 1], 0, height - 1)
    position = ops.reshape(row * width + column, (-1, height * width, 1))
    moved = ops.take_along_axis(ops.reshape(images, (-1, height * width, channels)), position, axis=1)
    if noise is not None:
        window = ops.reshape(noise, (-1, 1, 1)) + ops.reshape(ops.arange(height * width * 3, dtype="int32"), (-1, 3))
        moved = ops.clip(
            ops.cast(moved, "int32") + ops.take(noise_bank((height, width, 3)).astype(np.int32), window), 0, 255
        )
    return ops.reshape(ops.cast(moved, "uint8"), (-1, views, height, width, channels))
