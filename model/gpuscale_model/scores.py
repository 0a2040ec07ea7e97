"""Scores of a yes-or-no answer, and how they are printed."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
"""A confusion matrix: a row for each true class and a column for each answer, "no" first."""


def confusion(truth: NDArray[Any], answer: NDArray[np.bool_]) -> Counts:
    rows = [[np.count_nonzero((truth == label) & (answer == said)) for said in (0, 1)] for label in (0, 1)]
    return np.array(rows)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def detection(counts: Counts) -> dict[str, float | None]:
    """Of the "yes" class. None where there is nothing to divide by."""
    (_, false_alarms), (misses, hits) = counts
    return {
        "precision": ratio(hits, hits + false_alarms),
        "recall": ratio(hits, hits + misses),
        "f1": ratio(2 * hits, 2 * hits + false_alarms + misses),
    }


def show(report: Mapping[str, Any], *, as_json: bool) -> None:
    """Scores stand beside those of `baseline`, if the report has one."""
    if as_json:
        print(json.dumps(report, indent=1))
        return
    baseline = report.get("baseline", {})
    print(report["scored"], f"{'':<20}{'model':>12}{baseline.get('name', ''):>22}".rstrip(), sep="\n")
    for name, value in report.items():
        if isinstance(value, float | None):
            ours, theirs = ("-" if x is None else f"{x:.3f}" for x in (value, baseline.get(name)))
            print(f"{name.replace('_', ' '):<20}{ours:>12}{theirs if baseline else '':>22}".rstrip())
    if matrix := report.get("confusion"):
        print(f"\n{'truth / answer':<20}", *(f"{name:>12}" for name in matrix), sep="")
        for name, row in matrix.items():
            print(f"{name:<20}", *(f"{count:>12}" for count in row.values()), sep="")
