"""The rows of the raw files. None is a value that was not measured."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

Status = Literal["ok", "failed", "oom", "timeout", "interrupted"]
Timing = Literal["events", "output", "process"]


class RunRow(NamedTuple):
    run: int
    workload: str
    backend: str | None
    role: str
    group: int | None
    device_kind: str
    devices: int
    device_ids: str | None
    fraction: float
    batch: int | None
    repeat: int
    status: Status
    exit_code: int | None
    wall_s: float
    startup_s: float | None
    peak_rss_mb: float | None
    point: int
    launched_s: float
    timing: Timing
    devices_used: int | None
    other_processes: int | None
    bad_events: int
    setup: str | None
    nodes: str | None = None


class EpochRow(NamedTuple):
    run: int
    epoch: int
    warmup: bool
    start_s: float
    seconds: float
    samples: float | None = None
    input_wait_s: float | None = None
    validation_s: float | None = None
    loss: float | None = None
    node: str | None = None
    """Of the slowest rank."""


class GpuRow(NamedTuple):
    run: int
    time_s: float
    uuid: str
    util_pct: float | None
    memory_mb: float | None
    power_w: float | None
    energy_j: float | None
    temperature_c: float | None
    sm_clock_mhz: float | None
    clock_reasons: float | None
    node: str | None = None


class CpuRow(NamedTuple):
    run: int
    time_s: float
    util_pct: float
    rss_mb: float
    node: str | None = None


class ImportedRow(NamedTuple):
    run: int
    point: int
    epoch_s: float | None
    samples_per_s: float | None


Row = RunRow | EpochRow | GpuRow | CpuRow | ImportedRow


class Sink(Protocol):
    """Where measurements go as soon as they are made."""

    def new_run(self) -> int: ...
    def add(self, rows: Iterable[Row]) -> None: ...
    def log(self, run: int, output: bytes) -> None: ...
    def trace_folder(self, run: int) -> Path: ...
