"""Splits an epoch on N devices into the ideal and four causes, from the control runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from gpuscale.analysis.intervals import Estimate, mean, weighted_sum
from gpuscale.analysis.runs import Run
from gpuscale.analysis.scaling import Curve, Measured

CAUSES = ("ideal", "small-batch", "contention", "straggler", "communication")
_SLACK = 0.05  # Of an epoch: runs that keep pace end a moment apart.


@dataclass(frozen=True)
class Breakdown:
    workload: str
    point: Measured
    seconds: dict[str, Estimate]
    """By cause; they add up to the epoch. Empty if the controls do not allow it."""
    obstacle: str = ""

    @property
    def epoch_s(self) -> float:
        return sum(term.value for term in self.seconds.values())

    def is_distinct(self, cause: str) -> bool:
        return self.seconds[cause].is_above(0) or self.seconds[cause].is_below(0)

    @property
    def largest(self) -> str:
        return max(CAUSES[1:], key=lambda cause: self.seconds[cause].value)

    @property
    def surest(self) -> str | None:
        """The largest of the losses that can be told from zero."""
        losses = [cause for cause in CAUSES[1:] if self.seconds[cause].is_above(0)]
        return max(losses, key=lambda cause: self.seconds[cause].value, default=None)

    def most_gain(self, cause: str) -> float | None:
        """How many times as fast the epoch would be without this cause."""
        rest_s = self.epoch_s - self.seconds[cause].value
        return self.epoch_s / rest_s if rest_s > 0 else None


def explain(curve: Curve, points: Sequence[Measured]) -> list[Breakdown]:
    return [
        _breakdown(curve, points[control.point], points[control.solo], points[control.side_by_side])
        for control in curve.sweep.controls
    ]


def _breakdown(curve: Curve, point: Measured, solo: Measured, together: Measured) -> Breakdown:
    one, name = curve.baseline and curve.baseline.time, curve.sweep.name
    if not (one and point.time and solo.time) or {point.id, solo.id, together.id} & set(curve.invalid):
        return Breakdown(name, point, {}, "a run that it needs failed, is invalid or is yet to come")
    groups = _groups(together)
    if len(groups) < 2:
        return Breakdown(name, point, {}, "too few epochs ran side by side. Report epochs, and raise --epochs")
    averages = [fmean(group.values()) for group in groups]
    slowest = [group[_slowest_in(groups[:i] + groups[i + 1 :])] for i, group in enumerate(groups)]
    lag = mean([worst - average for worst, average in zip(slowest, averages, strict=True)])
    share = 1 / point.devices
    return Breakdown(
        name,
        point,
        {
            "ideal": one.scaled(share),
            "small-batch": weighted_sum([(1, solo.time), (-share, one)]),
            "contention": weighted_sum([(1, mean(averages, solo.spread)), (-1, solo.time)]),
            "straggler": lag,
            "communication": weighted_sum([(1, point.time), (-1, mean(slowest, solo.spread))]),
        },
    )


def _slowest_in(groups: Sequence[dict[int, float]]) -> int:
    """Chosen on other repeats than the one it is timed on: the worst of N like devices would look slow too."""
    return max(groups[0], key=lambda device: sum(group[device] for group in groups))


def _groups(together: Measured) -> list[dict[int, float]]:
    """For each repeat, each device's mean over the epochs in which all the devices were training."""
    by_group: dict[int | None, list[Run]] = defaultdict(list)
    for run in together.runs:
        by_group[run.row.group] += [run] if run.timed and run.row.timing != "process" else []
    groups = []
    for runs in (runs for runs in by_group.values() if len(runs) == together.devices):
        start_s = max(run.row.launched_s + run.epochs[0].start_s for run in runs)
        end_s = min(run.row.launched_s + run.epochs[-1].start_s + run.epochs[-1].seconds for run in runs)
        # A device is known by its place in the group: a study on Slurm may go on with other nodes.
        inside = {run.row.run - (run.row.group or 0): _inside(run, start_s, end_s) for run in runs}
        if all(inside.values()):
            groups.append({device: fmean(seconds) for device, seconds in inside.items()})
    return groups


def _inside(run: Run, start_s: float, end_s: float) -> list[float]:
    first, last = start_s - run.row.launched_s, end_s - run.row.launched_s
    return [e.seconds for e in run.timed if first - _SLACK * e.seconds <= e.start_s <= last - (1 - _SLACK) * e.seconds]
