"""The yardstick for roads: the post's U-Net and loss as a Keras tutorial would train them. plain_unet.py BATCH STEPS"""

import sys
from contextlib import ExitStack

import keras
import numpy as np
from keras import layers, ops

import gpuscale

batch, steps = map(int, sys.argv[1:3])


def twice(x, filters, norm):
    for _ in range(2):
        x = layers.Conv2D(filters, 3)(ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"))
        x = layers.PReLU(shared_axes=[1, 2, 3])(x)
        x = layers.BatchNormalization()(x) if norm else x
    return x


def loss(road, said):
    dice = (2 * ops.sum(said * road) + 1) / (ops.sum(said) + ops.sum(road) + 1)
    return ops.mean(ops.binary_crossentropy(road, said)) + 1 - dice


x = pixels = keras.Input((256, 256, 3))
skips = []
for filters in (32, 64, 128, 256):
    skips.append(twice(x, filters, norm=True))
    x = layers.MaxPooling2D()(skips[-1])
x = twice(x, 512, norm=True)
for skip in reversed(skips):
    x = layers.Conv2D(skip.shape[3], 1)(layers.UpSampling2D(interpolation="bilinear")(x))
    x = twice(layers.Concatenate()([x, skip]), skip.shape[3], norm=False)
model = keras.Model(pixels, layers.Conv2D(1, 1, activation="sigmoid")(x))
assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 7_241_843
model.compile(keras.optimizers.Adam(0.001), loss)

# The values do not bear on the time, and reading no files only favours this side.
crops = np.random.default_rng(0).random((batch * steps, 256, 256, 3), np.float32)
clock = ExitStack()
timer = keras.callbacks.LambdaCallback(
    on_epoch_begin=lambda *_: clock.enter_context(gpuscale.epoch(len(crops))), on_epoch_end=lambda *_: clock.close()
)
model.fit(crops, np.float32(crops[..., :1] > 0.9), batch_size=batch, epochs=3, callbacks=[timer], verbose=2)
