"""Scaling laws, and what they predict for device counts that were not measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuscale.analysis.runs import Array
from gpuscale.analysis.scaling import Curve

# No simple law fits a real machine better than this, whatever the launches' own noise.
_MISFIT = 0.015
# Doubt about all the laws together, as a standard deviation of log speed-up: for each doubling beyond the
# measurements (a new switch or node may lie there), and as a share of the loss that the laws predict.
_DOUBT_PER_DOUBLING = 0.065
_DOUBT_PER_LOSS = 0.5
_STRENGTHS = np.concatenate([[0], np.geomspace(1e-4, 4, 160)])


@dataclass(frozen=True)
class Prediction:
    devices: int
    speedup: float | None
    """None where two points allow only bounds."""
    low: float
    high: float


@dataclass(frozen=True)
class Laws:
    serial_fraction: float
    """Amdahl's for a strong sweep, Gustafson's for a weak one."""
    karp_flatt: dict[int, float]
    """By device count. It presumes fixed work, so a weak sweep has none."""
    with_communication: tuple[float, float] | None
    """s and c of T(N) / T(1) = s + (1 - s) / N + c log2 N, given four points."""


def fit_laws(curve: Curve) -> Laws:
    """To a curve of at least two device counts."""
    counts, speedups, _ = _measurements(curve)
    n, speedup = counts[1:], speedups[1:]
    # Each law is linear in its parameters, and each point is weighed by its relative error.
    serial, excess = (1 - 1 / n) * speedup, 1 - speedup / n
    strong = curve.sweep.kind == "strong"
    slope, loss = (serial, excess) if strong else ((n - 1) / speedup, n / speedup - 1)
    both = None
    if len(counts) >= 4 and strong:
        from scipy.optimize import nnls

        s, c = nnls(np.column_stack([serial, np.log2(n) * speedup]), excess)[0]
        both = float(s), float(c)
    karp_flatt = dict(zip(map(int, n), map(float, excess / serial), strict=True)) if strong else {}
    return Laws(float(slope @ loss / (slope @ slope)), karp_flatt, both)


def forecast(curve: Curve, wanted: Sequence[int]) -> list[Prediction]:
    counts, speedups, errors = _measurements(curve)
    return [predict(counts, speedups, errors, n) for n in wanted if n not in counts and len(counts) > 1]


def predict(counts: Array, speedups: Array, errors: Array, devices: int) -> Prediction:
    """Every law at every strength votes, by how well it fits. `errors` are relative standard errors."""
    nearest = int(np.argmin(np.abs(np.log(counts / devices))))
    if len(counts) == 2:
        return _bounds(counts[1], speedups[1], math.hypot(*errors), devices)
    laws = np.log(_efficiencies(np.append(counts, devices)))
    residuals = np.log(speedups / counts) - laws[:, :-1]
    # Near points say more about the next step than far ones.
    trust = 1 / (errors**2 + _MISFIT**2 * (1 + np.abs(np.log2(counts / counts[nearest]))))
    residuals -= (residuals @ trust / trust.sum())[:, None]  # The baseline is a noisy measurement too.
    # Student's t, so that a curve which no law fits spreads the vote instead of crowning the least bad.
    votes = (1 + residuals**2 @ trust / 4) ** (-(3 + len(counts)) / 2)
    votes /= votes.sum()
    losses = laws[:, -1] - laws[:, nearest]
    loss = float(votes @ losses)
    doublings = abs(math.log2(devices / counts[nearest]))
    variance = votes @ (losses - loss) ** 2 + errors[nearest] ** 2 + errors[0] ** 2
    variance += _DOUBT_PER_DOUBLING**2 * doublings + (_DOUBT_PER_LOSS * loss) ** 2
    proportional = float(speedups[nearest] * devices / counts[nearest])
    centre, margin = proportional * math.exp(loss), math.exp(1.96 * math.sqrt(variance))
    ceiling = max(proportional, centre) * math.exp(1.96 * math.hypot(_MISFIT, _MISFIT, errors[nearest], errors[0]))
    return Prediction(devices, centre, centre / margin, min(centre * margin, ceiling))


def _efficiencies(n: Array) -> Array:
    """One row for each law and strength."""
    a = _STRENGTHS[:, None]
    overheads = [
        a * (n > 1),  # A fixed price for being distributed at all.
        a * (n - 1) / n,  # Ring all-reduce at a fixed batch per device; also Gustafson's law.
        a * np.log2(n),  # Tree all-reduce, or waiting for the slowest device.
        a * (np.sqrt(n) - 1),
        a * (n - 1),  # Amdahl's law.
        a * n * np.log2(n),  # Communication that does not shrink with each device's share of the work.
    ]
    efficiencies: Array = 1 / (1 + np.concatenate(overheads))
    return efficiencies


def _bounds(count: float, speedup: float, error: float, devices: int) -> Prediction:
    """All the overhead seen so far may be a fixed price, or may grow with every pair of devices."""
    noise = math.exp(1.96 * math.hypot(error, _MISFIT))
    best, worst = (count / (speedup * factor) - 1 for factor in (noise, 1 / noise))
    growth = devices * (devices - 1) / (count * (count - 1))
    ends = [devices / (1 + best), devices / (1 + max(worst, 0) * growth), devices / (1 + worst)]
    return Prediction(devices, None, float(min(ends)), float(max(ends)))


def _measurements(curve: Curve) -> tuple[Array, Array, Array]:
    rows = [
        (point.devices, speedup.value, math.sqrt(point.time.variance or 0) / point.time.value)
        for point in curve.scaled
        if (speedup := curve.speedup(point)) and point.time
    ]
    counts, speedups, errors = np.array(rows, float).reshape(-1, 3).T
    return counts, speedups, errors
