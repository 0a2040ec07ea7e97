"""How good a flood classifier is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuscale_model.data import Indices
from gpuscale_model.flood.data import DRY, FLOODED, NAMES
from gpuscale_model.scores import confusion, detection, ratio


def scores(truth: Indices, ranking: NDArray[Any], threshold: float) -> dict[str, Any]:
    """`ranking` holds probabilities or logits, and "flooded" is the answer above `threshold`."""
    counts = confusion(truth, ranking > threshold)
    recalls = [ratio(counts[label, label], counts[label].sum()) for label in (DRY, FLOODED)]
    dry, flooded = np.sort(ranking[truth == DRY]), ranking[truth == FLOODED]
    outranked = sum(np.searchsorted(dry, flooded, side).sum() for side in ("left", "right")) / 2  # Ties count half.
    return {
        "accuracy": ratio(counts.trace(), counts.sum()),
        "balanced_accuracy": None if None in recalls else float(np.mean(np.array(recalls))),
        **detection(counts),
        "roc_auc": ratio(outranked, len(dry) * len(flooded)),
        "confusion": {NAMES[i]: {NAMES[j]: int(counts[i, j]) for j in (FLOODED, DRY)} for i in (FLOODED, DRY)},
    }


def beside_baseline(truth: Indices, ranking: NDArray[Any], threshold: float) -> dict[str, Any]:
    """Always answering "non-flooded" is 87% accurate on FloodNet, so a score alone would flatter."""
    baseline = {"name": "always non-flooded"} | scores(truth, np.zeros(len(truth)), 0)
    return {"images": len(truth), **scores(truth, ranking, threshold), "baseline": baseline}
