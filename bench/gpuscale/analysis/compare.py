"""What changed between two studies, point by point."""

from dataclasses import dataclass

from gpuscale.analysis.intervals import Estimate, ratio
from gpuscale.analysis.scaling import Curve, Measured
from gpuscale.analysis.study import Analysis
from gpuscale.errors import InputError


@dataclass(frozen=True)
class Change:
    curve: Curve
    point: Measured
    time: Estimate | None
    """NEW over BASE, for the same work. None if NEW has no valid measurement."""
    efficiency: Estimate | None

    def is_worse(self, threshold: float) -> bool:
        """By more than the threshold, over the whole interval."""
        slower = not self.time or self.time.is_above(1 + threshold)
        return slower or bool(self.efficiency and self.efficiency.is_below(1 - threshold))

    def seems_worse(self, threshold: float) -> bool:
        slower = self.time and self.time.value > 1 + threshold
        return bool(slower or (self.efficiency and self.efficiency.value < 1 - threshold))


def compare(base: Analysis, new: Analysis) -> tuple[list[Change], list[str]]:
    """The changes, and what else differs."""
    before, after = _by_key(base), _by_key(new)
    shared = [key for key, (curve, point) in before.items() if key in after and _is_valid(curve, point)]
    if not shared:
        names = [", ".join(dict.fromkeys(f"{s.name} ({s.kind})" for s in each.study.sweeps)) for each in (base, new)]
        raise InputError(
            f"The studies share no valid point. BASE has {names[0]}; NEW has {names[1]}. "
            "Measure both with the same --name, sweep and kind of device."
        )
    changes = [_change(*before[key], *after[key]) for key in shared]
    hardware = [{device.name for device in each.study.pool.devices} for each in (base, new)]
    data = [{job.data.fingerprint for job in each.study.jobs if job.data} for each in (base, new)]
    timing, setup = (
        [{getattr(run.row, column) for point in each.points for run in point.runs} for each in (base, new)]
        for column in ("timing", "setup")
    )
    notes = {
        "The studies ran on different hardware.": hardware[0] != hardware[1],
        "The studies used different data.": data[0] != data[1],
        "Epochs were timed in different ways, which can look like a change.": timing[0] != timing[1],
        "The trainers' versions or settings differ.": setup[0] != setup[1],
        "The batch sizes differ.": any(before[key][1].point.batch != after[key][1].point.batch for key in shared),
        "Points that only one study has, or that are invalid in BASE, are left out.": len(shared) < len(before | after),
        "Changes without an interval rest on single values.": any(c.time and c.time.variance is None for c in changes),
    }
    return changes, [note for note, holds in notes.items() if holds]


def _by_key(analysis: Analysis) -> dict[tuple[object, ...], tuple[Curve, Measured]]:
    return {
        (curve.sweep.name, curve.sweep.kind, point.kind, point.devices, round(point.point.fraction, 6)): (curve, point)
        for curve in analysis.curves
        for point in curve.points
    }


def _is_valid(curve: Curve, point: Measured) -> bool:
    return any(other is point for other in curve.valid)


def _change(old_curve: Curve, old: Measured, curve: Curve, point: Measured) -> Change:
    if not (_is_valid(curve, point) and point.time and old.time):
        return Change(curve, point, None, None)
    counted = point.samples and old.samples
    if not counted and point.has_epochs != old.has_epochs:
        raise InputError("One study has only epoch times and the other only throughput, so they cannot be compared.")
    work = (point.samples or 1) / (old.samples or 1) if counted else 1
    now, then = curve.efficiency(point), old_curve.efficiency(old)
    efficiency = ratio(now, then) if now and then and point.devices > 1 else None
    return Change(curve, point, ratio(point.time.scaled(1 / work), old.time), efficiency)
