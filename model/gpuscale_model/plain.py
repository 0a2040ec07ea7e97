"""The yardstick: the supervised flood model as a Keras tutorial would train it, with `fit` on float32.

python -m gpuscale_model.plain --backend torch
"""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import typer

import gpuscale
from gpuscale_model.flood.data import find_photos
from gpuscale_model.recipes import choose
from gpuscale_model.settings import Workload


def flood_model() -> Any:
    import keras
    from keras import layers

    model = keras.Sequential([keras.Input((750, 1000, 3))])
    for size, stride, filters in [(25, 10, 16), (5, 2, 16), (5, 2, 32)]:
        model.add(layers.Conv2D(filters, size, stride, activation="relu"))
        model.add(layers.BatchNormalization())
        model.add(layers.MaxPooling2D())
    for layer in [layers.Flatten(), layers.Dense(64, activation="relu"), layers.Dense(1, activation="sigmoid")]:
        model.add(layer)
    return model


def train(
    backend: str = "tensorflow", data: Path | None = None, batch: int = 4, epochs: int = 3, fraction: float = 1
) -> None:
    os.environ["KERAS_BACKEND"] = backend
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # With oneDNN, the plain first convolution is many times slower.
    import keras

    photos = find_photos(data, unlabelled=False)
    settings = choose(Workload.SUPERVISED, fraction=fraction)
    cache, chosen = photos.cache(settings), photos.split(settings).train
    chosen = chosen[: len(chosen) // batch * batch]
    pixels = np.empty((len(chosen), *cache.shapes[0]), np.uint8)
    for index, out in zip(chosen, pixels, strict=True):
        cache.read(index, out)
    images, labels = pixels / np.float32(255), photos.labels[chosen].astype(np.float32)

    model = flood_model()
    device = str(model.weights[0].value.device).lower()
    if os.environ.get("GPUSCALE_DEVICE_KIND") == "gpu" and "gpu" not in device and "cuda" not in device:
        raise SystemExit(f"Keras on {backend} found no GPU, and a CPU time would pass for a GPU time.")
    model.compile(keras.optimizers.Adam(0.001), "binary_crossentropy")

    clock = ExitStack()
    timer = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: clock.enter_context(gpuscale.epoch(len(chosen))),
        on_epoch_end=lambda *_: clock.close(),
    )
    if backend == "tensorflow":
        import tensorflow as tf

        rows = tf.data.Dataset.from_tensor_slices((images, labels)).cache().shuffle(len(chosen))
        model.fit(rows.batch(batch).prefetch(tf.data.AUTOTUNE), epochs=epochs, callbacks=[timer], verbose=2)
    else:
        model.fit(images, labels, batch_size=batch, epochs=epochs, callbacks=[timer], verbose=2)


if __name__ == "__main__":
    typer.run(train)
