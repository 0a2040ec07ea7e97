"""One long run on one GPU, during which the sampler is switched on and off and then watched by nvidia-smi."""

import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuscale.errors import StudyError
from gpuscale.measure.launch import launches
from gpuscale.measure.local import Local
from gpuscale.measure.node import Process
from gpuscale.measure.output import plain
from gpuscale.measure.records import EpochRow, GpuRow, Row
from gpuscale.measure.run import Run, run_together
from gpuscale.plan.study import Study

SMI_FIELDS = {"util_pct": "utilization.gpu", "memory_mb": "memory.used", "power_w": "power.draw"}
TIMEOUT_S = 120
_WINDOWS = 30
_WARM_EPOCHS = 2


@dataclass
class Probe:
    """It is its run's sink, so nothing of it enters a results folder."""

    uuid: str
    seconds: float
    epochs: list[EpochRow] = field(default_factory=list)
    samples: list[GpuRow] = field(default_factory=list)
    switches: list[float] = field(default_factory=list)
    """Times since the launch. The sampler is off from the first to the second, on to the third, and so on."""
    smi: list[dict[str, float]] = field(default_factory=list)
    output: bytes = b""
    complete: bool = False

    def run(self, study: Study) -> None:
        (row,) = run_together(launches(study, (0, 0), Path(), self), Local(), self, self._watch)
        if not self.complete:
            lines = plain(self.output).decode(errors="replace").strip().splitlines()
            raise StudyError(f"The trainer did not keep running ({row.status}): {lines[-1] if lines else 'no output'}")

    def _watch(self, runs: Sequence[Run]) -> None:
        (run,) = runs
        process, now = run.running, time.monotonic() - run.start
        assert isinstance(process, Process)
        if run.epochs < _WARM_EPOCHS or not self.epochs:
            if now > TIMEOUT_S:
                self.output += b"\nit wrote no epoch events"
                run.end("timeout")
            return
        if not self.switches or now - self.switches[0] < 0.75 * self.seconds or process.sampler.paused:
            window_s = max(0.75 * self.seconds / _WINDOWS, 3 * self.epochs[-1].seconds if self.epochs[1:] else 0)
            if not self.switches or now - self.switches[-1] >= window_s:
                self.switches.append(now)
                process.sampler.paused = len(self.switches) % 2 == 1
        elif now - self.switches[-1] < 0.25 * self.seconds:
            self.smi.append(_ask_smi(self.uuid))
        else:
            self.complete = True
            run.end("interrupted")

    def watched(self) -> list[GpuRow]:
        """The samples of the time in which nvidia-smi was asked too."""
        return [row for row in self.samples if 0 < row.time_s - self.switches[-1] < 0.25 * self.seconds]

    def new_run(self) -> int:
        return 0

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if isinstance(row, EpochRow):
                self.epochs.append(row)
            elif isinstance(row, GpuRow):
                self.samples.append(row)

    def log(self, run: int, output: bytes) -> None:
        self.output = (self.output + output)[-4096:]

    def trace_folder(self, run: int) -> Path:
        raise StudyError("The probe takes no trace.")


def _ask_smi(uuid: str) -> dict[str, float]:
    query = f"--query-gpu={','.join(SMI_FIELDS.values())}"
    values = {}
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["nvidia-smi", f"--id={uuid}", query, "--format=csv,noheader,nounits"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
        for name, text in zip(SMI_FIELDS, answer.split(","), strict=False):
            with suppress(ValueError):  # "[N/A]"
                values[name] = float(text)
    return values
