"""From runs to the points of each sweep, and from points to speed-ups."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuscale.analysis import intervals
from gpuscale.analysis.intervals import Estimate, Positive, Spread
from gpuscale.analysis.runs import Run, average
from gpuscale.measure.records import ImportedRow
from gpuscale.plan.study import DeviceKind, Point, Study, Sweep, devices_phrase

EFFICIENT = 0.7


@dataclass(frozen=True)
class Measured:
    """A point of the study, with what its launches gave."""

    id: int
    point: Point
    kind: DeviceKind
    runs: Sequence[Run]
    """The successful ones, with or without timed epochs. Imported points have none."""
    times: Sequence[float]
    """Of each launch: seconds an epoch, or seconds a sample where only throughput was imported."""
    spread: Spread
    samples: float | None
    has_epochs: bool = True

    @property
    def devices(self) -> int:
        return self.point.devices

    @property
    def label(self) -> str:
        return devices_phrase(self.kind, self.devices)

    @cached_property
    def time(self) -> Estimate | None:
        return intervals.mean(self.times, self.spread) if self.times else None

    @property
    def epoch_s(self) -> Estimate | None:
        return self.time if self.has_epochs else None

    @property
    def samples_per_s(self) -> float | None:
        return self.samples / self.time.value if self.samples and self.time else None

    @property
    def util_pct(self) -> float | None:
        if self.kind == "cpu":
            return average(run.cpu_pct for run in self.runs)
        return average(gpu.util_pct for run in self.runs for gpu in run.gpus)

    @property
    def is_brief(self) -> bool:
        """NVML averages over up to a second, so it cannot speak for less."""
        return self.kind == "gpu" and any(0 < sum(epoch.seconds for epoch in run.timed) < 1 for run in self.runs)

    @property
    def energy_j(self) -> float | None:
        """Of an epoch, over all the GPUs; nothing if one of them cannot say."""
        metered = [run for run in self.runs if run.gpus and all(gpu.power_w for gpu in run.gpus)]
        return average(run.epoch_s * sum(gpu.power_w or 0 for gpu in run.gpus) for run in metered)

    @property
    def energy_j_per_sample(self) -> float | None:
        return self.energy_j / self.samples if self.energy_j and self.samples else None

    @property
    def device_hours(self) -> float | None:
        """Of an epoch."""
        return self.epoch_s.value * self.devices / 3600 if self.epoch_s and self.devices else None

    def cost(self, price: float | None) -> float | None:
        """Of an epoch."""
        return self.device_hours * price if self.device_hours and price else None

    def cost_per_million(self, price: float | None) -> float | None:
        known = price and self.devices and self.samples_per_s
        return 1e6 / (self.samples_per_s or 1) * self.devices / 3600 * (price or 0) if known else None


@dataclass(frozen=True)
class Phases:
    """Mean seconds of the parts of a launch."""

    startup_s: float | None
    warmup_s: float | None
    input_wait_s: float | None
    validation_s: float | None
    peak_rss_mb: float | None


def phases(point: Measured) -> Phases:
    runs = point.runs
    return Phases(
        startup_s=average(run.row.startup_s for run in runs),
        warmup_s=average(sum(epoch.seconds for epoch in run.epochs if epoch.warmup) or None for run in runs),
        input_wait_s=average(epoch.input_wait_s for run in runs for epoch in run.timed),
        validation_s=average(epoch.validation_s for run in runs for epoch in run.timed),
        peak_rss_mb=max(filter(None, (run.row.peak_rss_mb for run in runs)), default=None),
    )


@dataclass(frozen=True)
class Curve:
    """A sweep as measured."""

    sweep: Sweep
    kind: DeviceKind
    points: Sequence[Measured]
    invalid: Collection[int] = ()

    @cached_property
    def valid(self) -> list[Measured]:
        return [point for point in self.points if point.time and point.id not in self.invalid]

    @cached_property
    def scaled(self) -> list[Measured]:
        """The valid points that have an efficiency."""
        return [point for point in self.valid if point.devices and self.baseline]

    @cached_property
    def baseline(self) -> Measured | None:
        return next((point for point in self.valid if point.devices == 1 and self.sweep.kind != "size"), None)

    def work(self, point: Measured) -> float:
        """Samples an epoch where every point reports them; else the share of the data."""
        return point.samples if point.samples and self.counts_samples else point.point.fraction

    @cached_property
    def counts_samples(self) -> bool:
        return all(point.samples for point in self.valid)

    def unit_time(self, point: Measured) -> Estimate:
        assert point.time
        return point.time.scaled(1 / self.work(point))

    def gain(self, point: Measured, over: Measured) -> Estimate:
        """The ratio of throughputs."""
        if point is over:
            return Positive(1, 0 if len(point.times) > 1 else None)
        return intervals.ratio(self.unit_time(over), self.unit_time(point))

    def speedup(self, point: Measured) -> Estimate | None:
        valid = point.time and point.id not in self.invalid
        return self.gain(point, self.baseline) if self.baseline and valid else None

    def efficiency(self, point: Measured) -> Estimate | None:
        speedup = self.speedup(point)
        return speedup.scaled(1 / point.devices) if speedup and point.devices else None

    @cached_property
    def exponent(self) -> Estimate | None:
        """Of epoch time against the data, in a size sweep."""
        times = [point.time for point in self.valid if point.time]
        return intervals.exponent(list(map(self.work, self.valid)), times) if self.sweep.kind == "size" else None

    def fitted_s(self, point: Measured) -> float:
        """The epoch time that the exponent's power law gives."""
        assert self.exponent
        power = self.exponent.value
        logs = [math.log(other.time.value / self.work(other) ** power) for other in self.valid if other.time]
        return float(math.exp(sum(logs) / len(logs)) * self.work(point) ** power)

    def choices(self) -> tuple[Measured, Measured, Measured]:
        """The fastest count, the cheapest for the same work, and the largest that is still efficient."""
        return (
            min(self.scaled, key=lambda point: self.unit_time(point).value),
            min(self.scaled, key=lambda point: self.unit_time(point).value * point.devices),
            [point for point in self.scaled if (e := self.efficiency(point)) and e.value >= EFFICIENT][-1],
        )

    def fewest_as_fast(self, point: Measured) -> Measured:
        """The smallest count that `point` does not beat beyond the noise, which may be its own."""
        return next(other for other in self.scaled if not self.gain(point, other).is_above(1))

    def imprecise(self, precision: float) -> set[int]:
        """The points that need launches for every ratio to be within `precision`. A ratio needs both of its ends."""
        reference = self.baseline or (self.valid[0] if self.valid else None)
        wanted: set[int] = set()
        for point in self.valid:
            if reference and point is not reference:
                gain = self.gain(point, reference)
                if gain.high is None or gain.high > gain.value * (1 + precision):
                    wanted |= {point.id, reference.id}
        return wanted


def measure_points(study: Study, runs: Sequence[Run], imported: Sequence[ImportedRow] = ()) -> list[Measured]:
    by_point: dict[int, list[Run]] = defaultdict(list)
    times: dict[int, list[float]] = defaultdict(list)
    samples: dict[int, list[float | None]] = defaultdict(list)
    for run in runs:
        by_point[run.row.point].append(run)
        if run.timed:
            times[run.row.point].append(run.epoch_s)
            samples[run.row.point].append(run.samples)
    for row in imported:
        seconds = row.epoch_s or 1 / (row.samples_per_s or math.nan)
        times[row.point].append(seconds)
        samples[row.point].append(row.samples_per_s and row.samples_per_s * seconds)
    throughput_only = {row.point for row in imported if row.epoch_s is None}
    # The CPU baseline is other hardware, and runs side by side are not independent: neither joins the pool.
    pools: dict[tuple[int, bool], list[list[float]]] = defaultdict(list)
    for index, point in enumerate(study.points):
        if point.role in ("point", "solo"):
            pools[point.job, point.devices > 0].append(times[index])
    spreads = {key: intervals.pooled(pool, adaptive=bool(study.precision)) for key, pool in pools.items()}
    return [
        Measured(
            index,
            point,
            study.kind(index),
            by_point[index],
            times[index],
            spreads[point.job, point.devices > 0],
            average(samples[index]),
            has_epochs=index not in throughput_only,
        )
        for index, point in enumerate(study.points)
    ]
