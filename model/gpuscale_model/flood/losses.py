"""Both losses are means over the batch, so the mean over equal replicas is the whole batch's."""

import keras
from keras import ops

from gpuscale_model.backends import Batch, Tensor

TEMPERATURE = 0.5


def view_logits(network: keras.Model, views: Tensor, *, training: bool) -> Tensor:
    """(batch, views) logits from one pass, so that batch norm sees all views together."""
    logits = network(ops.reshape(views, (-1, *views.shape[2:])), training=training)
    return ops.reshape(logits, (-1, views.shape[1]))


def supervised(network: keras.Model, batch: Batch) -> Tensor:
    return cross_entropy(view_logits(network, batch["views"], training=True)[:, 0], batch["labels"])


def semi_supervised(network: keras.Model, batch: Batch) -> Tensor:
    """View 0 shows a labelled image; the others all show one unlabelled image."""
    logits = view_logits(network, batch["views"], training=True)
    predictions = ops.sigmoid(logits[:, 1:])
    guess = ops.stop_gradient(sharpen(ops.mean(predictions, axis=1, keepdims=True)))
    disagreement = ops.mean(ops.square(predictions - guess), axis=1)
    return cross_entropy(logits[:, 0], batch["labels"]) + ops.mean(batch["weight"] * disagreement)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.mean(ops.binary_crossentropy(labels, logits, from_logits=True))


def sharpen(probability: Tensor) -> Tensor:
    yes, no = probability ** (1 / TEMPERATURE), (1 - probability) ** (1 / TEMPERATURE)
    return yes / (yes + no)
