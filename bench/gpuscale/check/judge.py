"""What the check's measurements show."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from scipy.integrate import trapezoid

from gpuscale.analysis import intervals
from gpuscale.analysis.runs import average
from gpuscale.analysis.study import Analysis
from gpuscale.check.probe import Probe
from gpuscale.report.document import number, span

PLAIN = "plain Keras on "
SAMPLER_LIMIT = 0.01
# The difference that is accepted: absolute, or relative if that is more. The two are not read at one instant.
_TOLERANCES = {"util_pct": (10, 0), "memory_mb": (100, 0.05), "power_w": (5, 0.1)}


@dataclass(frozen=True)
class Outcome:
    check: str
    result: Literal["pass", "FAIL", "unclear", "skipped", "measured"]
    evidence: str


def _held(check: str, holds: bool, evidence: str) -> Outcome:
    return Outcome(check, "pass" if holds else "FAIL", evidence)


def against_smi(probe: Probe) -> Iterator[Outcome]:
    for name, (absolute, relative) in _TOLERANCES.items():
        check = f"{name} against nvidia-smi"
        ours = average(getattr(row, name) for row in probe.watched())
        theirs = average(reading.get(name) for reading in probe.smi)
        if theirs is None:
            yield Outcome(check, "skipped", "nvidia-smi is missing, or does not report it")
        else:
            close = ours is not None and abs(ours - theirs) <= max(absolute, relative * theirs)
            yield _held(check, close, f"{number(ours) or 'nothing'} against {number(theirs)}")


def energy(probe: Probe) -> Outcome:
    check = "energy counter against integrated power"
    rows = [(r.time_s, r.power_w, r.energy_j) for r in probe.watched() if None not in (r.power_w, r.energy_j)]
    if len(rows) < 2:
        return Outcome(check, "skipped", "the GPU does not report both")
    time_s, power_w, energy_j = zip(*rows, strict=True)
    counted, integrated = energy_j[-1] - energy_j[0], trapezoid(power_w, time_s)
    evidence = f"{number(counted)} J against {number(integrated)} J"
    return _held(check, abs(counted - integrated) <= 0.1 * integrated, evidence)


def sampler_effect(probe: Probe) -> Outcome:
    """Each window with the sampler on is held against the one before it, so that drift cancels."""
    check = "sampler's effect on epoch time"
    windows = [
        [epoch.seconds for epoch in probe.epochs if start <= epoch.start_s <= end - epoch.seconds]
        for start, end in itertools.pairwise(probe.switches)
    ]
    changes = [fmean(on) / fmean(off) - 1 for off, on in zip(windows[::2], windows[1::2], strict=False) if on and off]
    if len(changes) < 2:
        return Outcome(check, "skipped", "the epochs are too long to fit between switches")
    change = intervals.mean(changes)
    evidence = f"{span(change, '+.2%')}; limit {SAMPLER_LIMIT:.0%}"
    if change.is_below(SAMPLER_LIMIT) or change.is_above(SAMPLER_LIMIT):
        return _held(check, change.is_below(SAMPLER_LIMIT), evidence)
    return Outcome(check, "unclear", f"{evidence}. Watch for longer, with --seconds")


def studies(analysis: Analysis) -> Iterator[Outcome]:
    faults = sorted({finding.code for finding in analysis.findings if finding.severity == "invalid"})
    evidence = ", ".join(faults) or f"{len(analysis.points)} points, {analysis.missing()} launches failed"
    yield _held("strong and weak study", not faults and not analysis.missing(), evidence)
    busy = [point.util_pct for point in analysis.points if point.util_pct is not None]
    if busy:
        used = not {"idle-gpu", "device-mismatch"} & set(faults)
        yield _held("the trainer used its GPUs", used, f"{min(busy):.0f}% to {max(busy):.0f}% busy")
    else:
        yield Outcome("the trainer used its GPUs", "skipped", "no utilisation was recorded")


def throughputs(analysis: Analysis) -> Iterator[Outcome]:
    """A plain version that fails, as one without CUDA does, is no fault of the measurements."""
    rates = {curve.sweep.name: curve.baseline for curve in analysis.curves}
    plain = [point.samples_per_s or 0 for name, point in rates.items() if point and name.startswith(PLAIN)]
    for name, point in rates.items():
        if not (point and point.samples_per_s):
            yield Outcome(name, "skipped", "it did not train on the GPU; see its log")
            continue
        evidence = f"{number(point.samples_per_s)} images/s"
        evidence += "" if point.util_pct is None else f", {point.util_pct:.0f}% busy"
        if any(plain) and not name.startswith(PLAIN):
            evidence += f", {point.samples_per_s / max(plain):.2f}× the fastest plain version"
        yield Outcome(name, "measured", evidence)
