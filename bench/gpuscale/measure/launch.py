"""What one run is given: its command, variables and devices."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuscale.measure.privacy import reveal
from gpuscale.measure.records import Sink
from gpuscale.plan.planner import BUILT_IN
from gpuscale.plan.rounds import Slot
from gpuscale.plan.study import Device, DeviceKind, Job, Point, Study

BUILT_IN_COMMAND = (sys.executable, "-m", "gpuscale_model")


@dataclass(frozen=True)
class Launch:
    run: int
    slot: Slot
    group: int | None
    job: Job
    point: Point
    kind: DeviceKind
    devices: tuple[Device, ...]
    """Empty for the CPU baseline."""
    numeric_ids: bool
    directory: Path
    trace_folder: Path | None

    @property
    def gpus(self) -> tuple[Device, ...]:
        return self.devices if self.kind == "gpu" else ()

    @property
    def cores(self) -> list[int]:
        pinned = [device.number for device in self.devices if self.kind == "cpu"]
        return pinned or sorted(os.sched_getaffinity(0))

    @property
    def replicas(self) -> int:
        return len(self.devices) or 1

    def command(self) -> list[str]:
        values = self._values()
        words = [re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), word) for word in self.job.command]
        words = [reveal(word) for word in words]
        return [*BUILT_IN_COMMAND, *words[1:]] if words[0] == BUILT_IN else words

    def variables(self) -> dict[str, str]:
        variables = {f"GPUSCALE_{name.upper()}": value for name, value in self._values().items()}
        variables |= {
            "GPUSCALE_DEVICE_KIND": self.kind,
            "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.number) if self.numeric_ids else gpu.id for gpu in self.gpus),
            "PYTHONUNBUFFERED": "1",  # For a Python behind a launcher's pipe; the terminal serves the rest.
        }
        if self.numeric_ids:
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        if self.trace_folder:
            variables["GPUSCALE_PROFILE"] = str(self.trace_folder)
        return variables

    def _values(self) -> dict[str, str]:
        values = {
            "devices": self.replicas,
            "batch": self.point.batch,
            "device_batch": (self.point.batch or 0) // self.replicas,
            "fraction": float(self.point.fraction),
            "epochs": 1 if self.trace_folder else self.job.warmup + self.job.epochs,
            "seed": self.job.seed,
        }
        return {name: str(value) for name, value in values.items()}


def launches(study: Study, slot: Slot, directory: Path, sink: Sink) -> list[Launch]:
    """One run, or for a side-by-side point one on each device."""
    point = study.points[slot[0]]
    devices = study.pool.devices[: point.devices]
    together = point.role == "side-by-side"
    shares = [(device,) for device in devices] if together else [devices]
    runs = [sink.new_run() for _ in shares]
    return [
        Launch(
            run,
            slot,
            group=runs[0] if together else None,
            job=study.job(slot[0]),
            point=point,
            kind=study.kind(slot[0]),
            devices=share,
            numeric_ids=study.numeric_ids,
            directory=directory,
            trace_folder=sink.trace_folder(run) if point.role == "profile" else None,
        )
        for run, share in zip(runs, shares, strict=True)
    ]
