"""Reasons to distrust a result, or to act on it. Each gives evidence, meaning and remedy."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from gpuscale.analysis import intervals
from gpuscale.analysis.runs import average, gpu_name
from gpuscale.analysis.scaling import Curve, Measured, phases
from gpuscale.plan.study import Study

Severity = Literal["invalid", "warning", "note"]
Verdict = tuple[Severity, str] | None

IDLE_PCT = 5
WORK_TOLERANCE = 0.05
LINEAR_EXPONENT = 1.1
INPUT_SHARE = 0.25
THROTTLED_SHARE = 0.05
DRIFT = 0.05
NOISE = 0.05


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    workload: str
    devices: int | None
    message: str


@dataclass(frozen=True)
class Case:
    """A point in its sweep."""

    study: Study
    curve: Curve
    point: Measured

    @property
    def where(self) -> str:
        role, fraction = self.point.point.role, self.point.point.fraction
        part = f" with {fraction:.0%} of the data" if fraction != 1 else ""
        return f"On {self.point.label}{part}" + (f" ({role})" if role != "point" else "")

    def gpu(self, uuid: str) -> str:
        return gpu_name(self.study.pool, self.point.runs, uuid)


def idle_gpu(case: Case) -> Verdict:
    by_gpu: dict[str, list[float]] = defaultdict(list)
    for gpu in (gpu for run in case.point.runs for gpu in run.gpus if gpu.util_pct is not None):
        by_gpu[case.gpu(gpu.uuid)].append(gpu.util_pct or 0)
    busy = {name: fmean(values) for name, values in by_gpu.items()}
    most = max(busy.values(), default=0)
    # A small model may keep all its GPUs a few per cent busy, and a brief run may end before NVML shows it.
    unused = most < 1 and not case.point.is_brief
    idle = [name for name, pct in busy.items() if unused or (pct < IDLE_PCT and most > max(IDLE_PCT, 4 * pct))]
    if not idle:
        return None
    evidence = "; ".join(f"{name}: {pct:.0f}% busy" for name, pct in busy.items())
    return "invalid", (
        f"{case.where}, {' and '.join(idle)} did no work ({evidence}). "
        "The script is not using every GPU. Build the model under MirroredStrategy or DistributedDataParallel, "
        "and check that the framework finds its CUDA libraries."
    )


def device_mismatch(case: Case) -> Verdict:
    for row in (run.row for run in case.point.runs):
        if row.devices and row.devices_used not in (None, row.devices):
            return "invalid", (
                f"{case.where}, the trainer says that it used {row.devices_used} of the {row.devices} given. "
                "Its times are not those of this device count. Pass {devices} to it, and check that the "
                "framework finds its CUDA libraries."
            )
    return None


def work_mismatch(case: Case) -> Verdict:
    point, kind = case.point, case.curve.sweep.kind
    counted = [other for other in case.curve.points if other.samples and other.has_epochs]
    first = next((other for other in counted if other.devices), None)
    if not (first and first.samples and point.samples) or case.study.imported:
        return None
    share = point.point.fraction / first.point.fraction
    expected = first.samples * share
    if kind == "size":  # Full batches make the counts step, so only a count that stands still is wrong.
        still = len({other.samples for other in counted}) == 1
        wrong = share > 1 and (still or (share >= 2 and point.samples <= first.samples))
    else:
        wrong = abs(point.samples / expected - 1) > WORK_TOLERANCE * (1 if share == 1 else 4)
    if not wrong:
        return None
    return "invalid", (
        f"{case.where}, an epoch had {point.samples:,.0f} samples where {expected:,.0f} were due. The runs did not do "
        "the work that the sweep assumes. Apply {fraction} to the data, and give each rank only its own share."
    )


def non_finite_loss(case: Case) -> Verdict:
    for epoch in (epoch for run in case.point.runs for epoch in run.epochs):
        if epoch.loss is not None and not math.isfinite(epoch.loss):
            return "invalid", (
                f"{case.where}, the loss was not finite in run {epoch.run}. Such a run trains nothing. Lower the "
                "learning rate; if it happens only on several GPUs, try NCCL_P2P_DISABLE=1 and check PCIe ACS."
            )
    return None


def no_epochs(case: Case) -> Verdict:
    runs = case.point.runs
    sources = {run.row.timing for point in case.curve.points for run in point.runs}
    remedy = 'Print "Epoch N" once an epoch, give --epoch-pattern, or wrap each epoch in gpuscale.epoch().'
    if any(not run.timed for run in runs):
        return "invalid", (
            f"{case.where}, a run had no epoch after its warm-up, so there is nothing steady to time. "
            "Pass {epochs} to the script, or lower --warmup."
        )
    if any(run.row.timing == "process" for run in runs):
        if len(sources) > 1:
            return "invalid", f"{case.where}, a run showed no epochs, and others did: they do not compare. {remedy}"
        return "warning", (
            f"No epochs were seen, so whole processes were timed. Start-up is included and hides speed-up. {remedy}"
        )
    return None


def bad_events(case: Case) -> Verdict:
    if not (count := sum(run.row.bad_events for run in case.point.runs)):
        return None
    return "warning", (
        f"{case.where}, {count} event lines could not be read and are not counted. Write one JSON object a line, "
        'such as {"event": "epoch", "epoch": 0, "seconds": 1.25}.'
    )


def input_bound(case: Case) -> Verdict:
    point, wait_s = case.point, phases(case.point).input_wait_s
    cpu_pct, util_pct = average(run.cpu_pct for run in point.runs), point.util_pct
    if point.kind == "gpu" and util_pct and util_pct >= 80:  # The host's waiting then overlaps the GPU's work.
        return None
    if wait_s and point.epoch_s and (share := wait_s / point.epoch_s.value) > INPUT_SHARE:
        evidence = f"{share:.0%} of an epoch went on waiting for input (limit {INPUT_SHARE:.0%})"
    elif wait_s is None and point.kind == "gpu" and util_pct and util_pct < 50 and cpu_pct and cpu_pct > 90:
        evidence = f"the GPUs were {util_pct:.0f}% busy while the CPU was {cpu_pct:.0f}% busy"
    else:
        return None
    return "warning", (
        f"{case.where}, {evidence}. More devices cannot shorten that. Cache decoded data, prefetch, or add loaders."
    )


def throttled(case: Case) -> Verdict:
    gpus = [gpu for run in case.point.runs for gpu in run.gpus]
    hot = max(gpus, key=lambda gpu: gpu.slowed_share or 0, default=None)
    if hot and (share := hot.slowed_share or 0) > THROTTLED_SHARE:
        return "warning", (
            f"{case.where}, {case.gpu(hot.uuid)} was slowed by heat or its power supply for {share:.0%} of a run "
            f"(limit {THROTTLED_SHARE:.0%}). Its times measure the cooling too. Check airflow and nvidia-smi -q."
        )
    if (share := average(gpu.capped_share for gpu in gpus) or 0) > 0.5:
        return "note", (
            f"{case.where}, the power cap lowered the clocks {share:.0%} of the time. That is ordinary under load. "
            "Compare only with studies at the same power limit."
        )
    return None


def shared_gpu(case: Case) -> Verdict:
    if not (shared := [run.row.run for run in case.point.runs if run.row.other_processes]):
        return None
    return "warning", (
        f"{case.where}, another process held a GPU in {len(shared)} of {len(case.point.runs)} runs. The times may "
        "include its work. Find it with nvidia-smi, or choose other --gpus."
    )


def mixed_gpus(case: Case) -> Verdict:
    names = sorted({gpu.name for gpu in case.study.pool.first(case.point.devices)})
    if case.point.kind != "gpu" or len(names) < 2:
        return None
    return "warning", (
        f"{case.where}, the GPUs differ ({', '.join(names)}). Each step waits for the slowest, and the speed-up is "
        "over the first alone. Choose --gpus of one model."
    )


def setup_mismatch(case: Case) -> Verdict:
    first = next((run for point in case.curve.points if point.devices for run in point.runs), None)
    then = set((first.row.setup or "").split() if first else ())
    now = {setting for run in case.point.runs for setting in (run.row.setup or "").split()}
    if not (first and case.point.devices and then and now - then):
        return None
    return "warning", (
        f"{case.where}, the trainer stated {' '.join(sorted(now - then))}, unlike in run {first.row.run}. More than "
        "the swept variable changed, so the ratio does not show scaling alone. Make the setting the same at all points."
    )


def unsteady(case: Case) -> Verdict:
    changes = []
    for run in case.point.runs:
        seconds = [epoch.seconds for epoch in run.timed]
        if half := len(seconds) // 2:
            changes.append((fmean(seconds[-half:]) - fmean(seconds[:half])) / run.epoch_s)
    change = intervals.mean(changes) if changes else None
    if not change or abs(change.value) < DRIFT * (1 if len(changes) > 1 else 2):
        return None
    if not (change.is_above(0) or change.is_below(0)):
        return None
    remedy = "Raise --warmup." if change.value < 0 else "Look for a leak, a growing graph or rising temperature."
    return "warning", (
        f"{case.where}, later epochs were {abs(change.value):.1%} {'shorter' if change.value < 0 else 'longer'} than "
        f"earlier ones (limit {DRIFT:.0%}). The mean depends on how many epochs are run. {remedy}"
    )


def noisy(case: Case) -> Verdict:
    times = case.point.times
    if case.point.point.role != "point" or len(times) < 2 or (noise := stdev(times) / fmean(times)) <= NOISE:
        return None
    return "warning", (
        f"{case.where}, launches varied by {noise:.1%} (limit {NOISE:.0%}). Small differences mean nothing here. "
        "Stop other work on the machine, or use --precision."
    )


def slowdown(case: Case) -> Verdict:
    curve, point = case.curve, case.point
    fewer = [other for other in curve.valid if 0 < other.devices < point.devices]
    if not fewer or point.id not in (other.id for other in curve.valid):
        return None
    best = min(fewer, key=lambda other: curve.unit_time(other).value)
    if not (gain := curve.gain(point, best)).is_below(1):
        return None
    return "warning", (
        f"{case.where}, throughput was {1 - gain.value:.1%} lower than on {best.label}. The added devices cost more "
        f"than they give. Use {best.label}, or find the cause with --explain.{_if_single(gain)}"
    )


def superlinear_growth(case: Case) -> Verdict:
    power = case.curve.exponent
    if not power or case.point is not case.curve.valid[-1]:
        return None
    if power.value <= LINEAR_EXPONENT or not power.is_above(1):
        return None
    return "warning", (
        f"Epoch time grows with the data to the power {power.value:.2f} (limit {LINEAR_EXPONENT}): twice the data "
        f"takes {2**power.value:.1f} times as long. Each step's cost depends on the size of the data set. Look for "
        f"a copy or shuffle of all the data in every step, or for swapping.{_if_single(power)}"
    )


def _if_single(estimate: intervals.Estimate) -> str:
    return " This rests on single values." if estimate.variance is None else ""


Check = Callable[[Case], Verdict]
VALIDITY: Sequence[Check] = (idle_gpu, device_mismatch, work_mismatch, non_finite_loss, no_epochs)
"""These decide which points are valid. The others may then rely on it."""
QUALITY: Sequence[Check] = (
    slowdown,
    superlinear_growth,
    input_bound,
    throttled,
    shared_gpu,
    mixed_gpus,
    setup_mismatch,
    unsteady,
    noisy,
    bad_events,
)


def apply(checks: Sequence[Check], case: Case) -> Iterator[Finding]:
    for check in checks:
        if verdict := check(case):
            devices = case.point.devices if verdict[1].startswith(case.where) else None
            yield Finding(check.__name__.replace("_", "-"), verdict[0], case.curve.sweep.name, devices, verdict[1])
