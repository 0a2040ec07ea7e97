"""3 x 3 convolution by Winograd's minimal filtering (Lavin and Gray, arXiv:1509.09308).

A 6 x 6 tile gives 4 x 4 outputs for a quarter of the multiplications. cuDNN does this by itself; oneDNN does not,
and on cores it halves a wide layer's training time.
"""

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from gpuscale_model.backends import Tensor

_POINTS = (0, 1, -1, 0.5, -2)  # With infinity. These keep float32's error to a few parts in a million.
_FEWEST_CHANNELS = 64  # With fewer, moving the tiles costs more than the arithmetic saves.


def pays(x: Tensor, kernel: Tensor) -> bool:
    """In training. A forward pass alone gains little, and would need several times the memory."""
    on_cores = keras.backend.backend() == "tensorflow" and not keras.distribution.list_devices("gpu")
    fits = kernel.shape[0] == 3 and x.dtype == "float32" and x.shape[1] % 2 == x.shape[2] % 2 == 0
    return bool(on_cores and fits and min(kernel.shape[2:]) >= _FEWEST_CHANNELS)


def convolve(padded: Tensor, kernel: Tensor) -> Tensor:
    """What `ops.conv(padded, kernel)` gives."""
    batch, height, width, channels = padded.shape
    out = 4 if height % 4 == width % 4 == 2 else 2
    side, rows, columns = out + 2, (height - 2) // out, (width - 2) // out
    from_tile, from_kernel, to_outputs = _transforms(out)
    i, j, image, row, column = np.ogrid[:side, :side, :batch, :rows, :columns]
    places = ((image * height + row * out + i) * width + column * out + j).astype(np.int32).ravel()
    tiles = ops.reshape(ops.take(ops.reshape(padded, (-1, channels)), places, axis=0), (side * side, -1))
    tiles = ops.reshape(ops.matmul(from_tile, tiles), (side * side, -1, channels))
    filters = ops.reshape(ops.matmul(from_kernel, ops.reshape(kernel, (9, -1))), (side * side, channels, -1))
    outputs = ops.matmul(to_outputs, ops.reshape(ops.matmul(tiles, filters), (side * side, -1)))
    outputs = ops.transpose(ops.reshape(outputs, (out, out, batch * rows, columns, -1)), (2, 0, 3, 1, 4))
    return ops.reshape(outputs, (batch, height - 2, width - 2, -1))


def _transforms(out: int) -> list[NDArray[np.float32]]:
    """Evaluation of polynomials at the points, and interpolation, along both axes at once."""

    def evaluation(terms: int) -> NDArray[np.floating]:
        return np.vstack([np.vander(np.array(_POINTS[: out + 1]), terms, increasing=True), np.eye(terms)[-1]])

    along_one = np.linalg.inv(evaluation(out + 2)).T, evaluation(3), evaluation(out).T
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in along_one]
