"""Running a saved model on one device."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuscale_model import backends, saved
from gpuscale_model.images import Pixels
from gpuscale_model.settings import Dtype, Framework

Predictor = Callable[[Pixels], NDArray[np.float32]]
"""From a batch of images to logits."""


def load_predictor(folder: Path, framework: Framework | None) -> Predictor:
    settings = saved.finished(folder).settings
    framework = framework or next(filter(backends.is_installed, [settings.backend, *Framework]), settings.backend)
    here = dataclasses.replace(settings, backend=framework, device_kind=None, devices=1, batch=2, dtype=Dtype.FLOAT32)
    backend = backends.start(here)
    with backend.scope():
        network = saved.load(folder)
    return predictor_of(network, backend)


def predictor_of(network: Any, backend: backends.Backend) -> Predictor:
    from keras import ops

    def logits(batch: backends.Batch, _: None) -> backends.Tensor:
        return network(ops.reshape(batch["rows"], (*batch["rows"].shape[:2], -1, 3)), training=False)[..., 0]

    def run(images: Pixels) -> NDArray[np.float32]:
        rows = images.reshape(*images.shape[:2], -1)
        rows = np.repeat(rows, 2, 0) if len(rows) == 1 else rows  # See `backends.start`.
        return np.asarray(step(backend.shard({"rows": rows}), None))[: len(images)]

    step = backend.predict_step(network, logits)
    return run


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
