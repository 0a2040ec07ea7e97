"""Each successful run, with its telemetry reduced to its timed epochs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuscale.measure.records import EpochRow, RunRow
from gpuscale.plan.study import Pool
from gpuscale.results.reader import Results

Array = NDArray[np.float64]
Columns = dict[str, Array]
# Bits of NVML's clock event reasons.
POWER_CAP = 0x4
SLOWED = 0x8 | 0x20 | 0x40 | 0x80  # Hardware slowdown, software and hardware thermal limits, power brake.


@dataclass(frozen=True)
class GpuUse:
    """Means over the timed epochs, weighted by time."""

    uuid: str
    util_pct: float | None = None
    power_w: float | None = None
    """From the energy counter where there is one; else from sampled power."""
    slowed_share: float | None = None
    capped_share: float | None = None


@dataclass(frozen=True)
class Run:
    row: RunRow
    epochs: Sequence[EpochRow]
    gpus: Sequence[GpuUse] = ()
    cpu_pct: float | None = None
    telemetry: dict[str, Columns] = field(default_factory=dict)
    """The samples themselves, by GPU or, for cores, by node."""

    @cached_property
    def timed(self) -> list[EpochRow]:
        return [epoch for epoch in self.epochs if not epoch.warmup]

    @cached_property
    def epoch_s(self) -> float:
        return fmean(epoch.seconds for epoch in self.timed)

    @cached_property
    def samples(self) -> float | None:
        return average(epoch.samples for epoch in self.timed)


def gpu_name(pool: Pool, runs: Iterable[Run], uuid: str) -> str:
    """By its place in a run, since a study on Slurm may have been resumed on other nodes."""
    ids = next((ids for run in runs if uuid in (ids := (run.row.device_ids or "").split())), [])
    places = dict(zip(ids, pool.first(len(ids)), strict=False)) | {gpu.id: gpu for gpu in pool.devices}
    if not (gpu := places.get(uuid)):
        return uuid
    return f"GPU {gpu.number}" + (f" of node {pool.devices.index(gpu) // pool.per_node + 1}" if gpu.node else "")


def average(values: Iterable[float | None]) -> float | None:
    """Of the values that were measured."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def successful_runs(results: Results) -> list[Run]:
    epochs: dict[int, list[EpochRow]] = defaultdict(list)
    for epoch in results.epochs:
        epochs[epoch.run].append(epoch)
    nodes = results.cpu["node"].astype(object).fillna("")
    gpus, cpus = _by_run(results.gpu), _by_run(results.cpu.assign(uuid=nodes))
    runs = []
    for row in results.runs:
        if row.status == "ok":
            spans = np.array([(e.start_s, e.start_s + e.seconds) for e in epochs[row.run] if not e.warmup])
            uses = [_gpu_use(uuid, columns, spans) for uuid, columns in gpus[row.run].items()]
            cpu_pct = average(_mean_during(cpu["time_s"], cpu["util_pct"], spans) for cpu in cpus[row.run].values())
            runs.append(Run(row, epochs[row.run], uses, cpu_pct, gpus[row.run] or cpus[row.run]))
    return runs


def _by_run(samples: pd.DataFrame) -> dict[int, dict[str, Columns]]:
    wanted = {"time_s", "util_pct", "power_w", "energy_j", "clock_reasons"} & set(samples.columns)
    columns = {name: samples[name].to_numpy() for name in wanted}
    found: dict[int, dict[str, Columns]] = defaultdict(dict)
    for (run, uuid), rows in samples.groupby(["run", "uuid"], observed=True, sort=False).indices.items():
        found[run][uuid] = {name: values[rows] for name, values in columns.items()}
    return found


def _gpu_use(uuid: str, columns: Columns, spans: Array) -> GpuUse:
    time_s, reasons = columns["time_s"], columns["clock_reasons"]

    def share(bits: int) -> float | None:
        flagged = np.nan_to_num(reasons).astype(np.int64) & bits > 0
        return _mean_during(time_s, np.where(np.isnan(reasons), math.nan, flagged), spans)

    counted = ~np.isnan(columns["energy_j"])
    power_w = _rate_during(time_s[counted], columns["energy_j"][counted], spans)
    return GpuUse(
        uuid,
        util_pct=_mean_during(time_s, columns["util_pct"], spans),
        power_w=power_w if power_w and power_w > 0 else _mean_during(time_s, columns["power_w"], spans),
        slowed_share=share(SLOWED),
        capped_share=share(POWER_CAP),
    )


def _mean_during(time_s: Array, values: Array, spans: Array) -> float | None:
    """A sample describes the time since the sample before it."""
    known = ~np.isnan(values)
    time_s, values = time_s[known], values[known]
    return _rate_during(time_s, np.cumsum(values * np.diff(time_s, prepend=time_s[:1])), spans)


def _rate_during(time_s: Array, total: Array, spans: Array) -> float | None:
    """How fast a running total grew inside the spans, as far as the samples reach."""
    if len(time_s) < 2 or not len(spans):
        return None
    spans = np.clip(spans, time_s[0], time_s[-1])
    covered_s = np.diff(spans).sum()
    return float(np.diff(np.interp(spans, time_s, total)).sum() / covered_s) if covered_s > 0 else None
