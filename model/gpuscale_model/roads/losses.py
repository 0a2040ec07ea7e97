"""The post's loss and its Dice score, without the blank pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuscale_model.backends import Tensor
from gpuscale_model.images import Pixels
from gpuscale_model.roads.data import BLANK, ROAD


def loss(logits: Tensor, labels: Tensor, batch: int) -> Tensor:
    """Cross-entropy plus Dice loss. Its sums span the whole batch of `batch` crops, whichever replica has them."""
    from keras import ops

    from gpuscale_model.layers import batch_mean

    known, road = ops.cast(ops.not_equal(labels, BLANK), "float32"), ops.cast(ops.equal(labels, ROAD), "float32")
    said = ops.sigmoid(logits) * known
    terms = ops.binary_crossentropy(road, logits, from_logits=True) * known, known, said * road, said + road
    sums = batch * batch_mean(ops.stack([ops.sum(term, (1, 2)) for term in terms], 1), [0])
    surprise, pixels, overlap, both = ops.unstack(sums)
    return surprise / ops.maximum(pixels, 1) + 1 - (2 * overlap + 1) / (both + 1)


def soft_dice(probabilities: NDArray[Any], labels: Pixels) -> NDArray[Any]:
    """Of each crop, with no threshold."""
    said, road = probabilities * (labels != BLANK), labels == ROAD
    return np.asarray((2 * (said * road).sum((1, 2)) + 1) / (said.sum((1, 2)) + road.sum((1, 2)) + 1))
