"""Telemetry of one run: its GPUs through NVML, and its processes' CPU time and memory."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from gpuscale.errors import StudyError
from gpuscale.measure.nvml import MEGABYTE, Meter
from gpuscale.measure.records import CpuRow, GpuRow

INTERVAL_S = 0.25  # NVML's own figures change every 0.1 to 1 s.
_LONGEST_RESCAN_S = 4
Deliver = Callable[[Sequence[GpuRow | CpuRow]], None]


class Sampler(threading.Thread):
    """A thread, because a slow driver call must not delay the time stamps on the trainer's output."""

    def __init__(self, run: int, keeper: int, meters: Sequence[Meter], cores: int, start: float, add: Deliver) -> None:
        super().__init__(daemon=True)
        self.peak_rss_mb = 0.0
        self.fault: str | None = None
        self.paused = False
        self._run, self._meters, self._cores, self._start, self._add = run, meters, cores, start, add
        self._keeper = psutil.Process(keeper)
        self.processes: list[psutil.Process] = []
        self._rescan_s = self._time_s = self._busy_s = 0.0
        self._finished = threading.Event()

    def run(self) -> None:
        try:
            self._add(self._gpu_rows())
            while not self._finished.wait(INTERVAL_S):
                if not self.paused:
                    self._add([*self._gpu_rows(), *self._cpu_rows()])
            self._add(self._gpu_rows())  # So that the energy counter spans the last epoch.
        except StudyError as error:
            self.fault = str(error)

    def finish(self) -> None:
        self._finished.set()
        self.join()

    def _gpu_rows(self) -> list[GpuRow]:
        return [meter.read(self._run, time.monotonic() - self._start) for meter in self._meters]

    def _cpu_rows(self) -> list[CpuRow]:
        time_s = time.monotonic() - self._start
        # Finding the processes reads all of /proc, so it is done ever more rarely. But the start-up of a worker
        # that is found late would count towards the first epochs.
        if time_s >= self._rescan_s:
            self._rescan_s = time_s + min(time_s / 8, _LONGEST_RESCAN_S)
            with suppress(psutil.Error):
                self.processes = self._keeper.children(recursive=True)
        busy_s, sizes = 0.0, []
        for process in self.processes:
            with suppress(psutil.Error):
                busy_s += sum(process.cpu_times()[:4])  # With the children that it has reaped.
                sizes.append(process.memory_info().rss / MEGABYTE)
        # A short-lived worker's time arrives in one lump when it is reaped, and is spread over the next samples.
        available_s = (time_s - self._time_s) * self._cores
        used_s = min(max(0, busy_s - self._busy_s), available_s)
        self._time_s, self._busy_s = time_s, min(busy_s, self._busy_s + used_s)
        self.peak_rss_mb = max(self.peak_rss_mb, sum(sizes))
        return [CpuRow(self._run, time_s, 100 * used_s / available_s, sum(sizes))] if sizes else []
