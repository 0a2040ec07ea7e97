"""A scene of any size through the network, in overlapping tiles."""

import itertools
import math

import numpy as np

from gpuscale_model.images import Pixels
from gpuscale_model.inference import Predictor, sigmoid
from gpuscale_model.threads import with_bar

TILE = 768
MARGIN = 96
"""What a tile sees beyond the part that is kept. The networks look hardly any farther, so no seam shows."""
_GRID = 16  # Pooling halves the size four times, and every tile must halve at the same places.


def road_levels(predictor: Predictor, pixels: Pixels, name: str, tile: int = TILE) -> Pixels:
    """Each pixel's probability, in 255ths."""
    levels = np.empty(pixels.shape[:2], np.uint8)
    tiles = list(itertools.product(*(_spans(side, tile) for side in pixels.shape[:2])))
    pairs = [tiles[first : first + 2] for first in range(0, len(tiles), 2)]
    for pair in with_bar(pairs, len(pairs), name):
        for spans, logits in zip(pair, predictor(np.stack([_cut(pixels, spans) for spans in pair])), strict=True):
            inner = tuple(slice(kept.start - seen.start, kept.stop - seen.start) for seen, kept in spans)
            levels[tuple(kept for _, kept in spans)] = np.rint(255 * sigmoid(logits[inner]))
    return levels


def _cut(pixels: Pixels, spans: tuple[tuple[slice, slice], ...]) -> Pixels:
    (rows, _), (columns, _) = spans
    lacking = [(0, max(0, span.stop - side)) for span, side in zip((rows, columns), pixels.shape, strict=False)]
    return np.pad(pixels[rows, columns], [*lacking, (0, 0)], "reflect")


def _spans(side: int, tile: int) -> list[tuple[slice, slice]]:
    """Along one side, what each tile sees and what is kept of it: as few tiles as fit, all of one size."""
    whole = max(2 * _GRID, _round_up(side))
    count = max(1, math.ceil((whole - 2 * MARGIN) / (tile - 2 * MARGIN)))
    size = _round_up((whole + 2 * MARGIN * (count - 1)) / count)
    starts = [min(number * (size - 2 * MARGIN), whole - size) for number in range(count)]
    cuts = [0, *(start + MARGIN for start in starts[1:]), side]
    return [(slice(start, start + size), slice(*cuts[i : i + 2])) for i, start in enumerate(starts)]


def _round_up(side: float) -> int:
    return math.ceil(side / _GRID) * _GRID
