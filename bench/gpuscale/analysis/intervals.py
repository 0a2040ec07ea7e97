"""95% intervals across launches. Epochs of one process are not independent, so a launch is one value."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.special import fdtri, stdtrit


@dataclass(frozen=True)
class Estimate:
    value: float
    variance: float | None = None
    """Of the value itself. None where it rests on a single launch: there is then no interval."""
    freedom: float = math.inf

    @property
    def margin(self) -> float | None:
        return None if self.variance is None else float(stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)

    @property
    def low(self) -> float | None:
        return None if (margin := self.margin) is None else self.value - margin

    @property
    def high(self) -> float | None:
        return None if (margin := self.margin) is None else self.value + margin

    def is_above(self, limit: float) -> bool:
        """Beyond the noise, where the noise is known."""
        return (self.value if self.low is None else self.low) > limit

    def is_below(self, limit: float) -> bool:
        return (self.value if self.high is None else self.high) < limit

    def scaled(self, factor: float) -> "Estimate":
        return type(self)(self.value * factor, self.variance and self.variance * factor**2, self.freedom)


class Positive(Estimate):
    """A time or a ratio. Its interval is even on a log scale, so it never reaches zero."""

    @property
    def low(self) -> float | None:
        return None if (margin := self.margin) is None else self.value * math.exp(-margin / self.value)

    @property
    def high(self) -> float | None:
        return None if (margin := self.margin) is None else self.value * math.exp(margin / self.value)


@dataclass(frozen=True)
class Spread:
    """The relative variance of one launch, pooled over points, and its degrees of freedom."""

    variance: float
    freedom: int
    caution: float = 1
    """A factor on every variance."""


def pooled(points: Iterable[Sequence[float]], *, adaptive: bool = False) -> Spread:
    """Three launches say little about their own spread. The other points of the workload say more."""
    known = [values for values in points if len(values) > 1]
    freedom = sum(len(values) - 1 for values in known)
    total = sum(_variance(values) / fmean(values) ** 2 * (len(values) - 1) for values in known)
    # A study that stops once it looks precise tends to stop when its spread happens to look small.
    return Spread(total / max(1, freedom), freedom, 1.2 if adaptive else 1)


def mean(values: Sequence[float], spread: Spread | None = None) -> Estimate:
    """With `spread`, a point counts as at least as noisy as the pool, and keeps its own noise if that is more."""
    average, count = fmean(values), len(values)
    if spread is None:
        return Estimate(average, _variance(values) / count if count > 1 else None, count - 1)
    if count < 2:
        return Positive(average)
    own, others = _variance(values) / average**2, spread.freedom - (count - 1)
    rest = (spread.variance * spread.freedom - own * (count - 1)) / max(1, others)
    # A point that is clearly noisier than the rest (by an F test) can learn nothing of its spread from them.
    apart = others < 1 or own > rest * fdtri(count - 1, others, 0.95)
    variance = spread.caution * max(own, spread.variance) * average**2
    return Positive(average, variance / count, count - 1 if apart else spread.freedom)


def ratio(above: Estimate, below: Estimate) -> Estimate:
    value = above.value / below.value
    linear = weighted_sum([(1 / below.value, above), (-value / below.value, below)])
    return Positive(value, linear.variance, linear.freedom)


def weighted_sum(terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """Of independent estimates."""
    variances = [weight**2 * term.variance for weight, term in terms if term.variance is not None]
    return Estimate(
        sum(weight * term.value for weight, term in terms),
        sum(variances) if len(variances) == len(terms) else None,
        min(term.freedom for _, term in terms),
    )


def exponent(sizes: Sequence[float], times: Sequence[Estimate]) -> Estimate | None:
    """The least-squares slope of log time against log size."""
    if len(set(sizes)) < 2:
        return None
    centre = fmean(map(math.log, sizes))
    offsets = [math.log(size) - centre for size in sizes]
    logs = [Estimate(math.log(t.value), t.variance and t.variance / t.value**2, t.freedom) for t in times]
    scale = sum(offset**2 for offset in offsets)
    return weighted_sum([(offset / scale, log) for offset, log in zip(offsets, logs, strict=True)])


def _variance(values: Sequence[float]) -> float:
    average = fmean(values)
    return sum((value - average) ** 2 for value in values) / (len(values) - 1)
