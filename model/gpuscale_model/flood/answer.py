"""A trained classifier's answer."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gpuscale_model.images import Pixels
from gpuscale_model.inference import Predictor, sigmoid


def flood_probabilities(predictor: Predictor, images: Sequence[Pixels]) -> NDArray[Any]:
    """From each image and its three reflections. Having no padding, the paper's network misses the bottom seventh."""
    views = np.empty((len(images), 4, *images[0].shape), np.uint8)
    for image, own in zip(images, views, strict=True):
        own[0] = image
        for axes, view in zip((0, 1, -1), own[1:], strict=True):
            cv2.flip(image, axes, view)
    return sigmoid(predictor(views.reshape(-1, *views.shape[2:])).reshape(-1, 4).mean(1))
