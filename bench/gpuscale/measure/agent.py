"""What srun starts on each node. It reports on its output, and stops when its input closes.

    python -m gpuscale.measure.agent describe
    python -m gpuscale.measure.agent run COMMAND...

COMMAND is there to be seen in `ps` and in a dry run. The nodes first report free ports, and then get the command
again on their input, with those filled in.
"""

import os
import select
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from pydantic import TypeAdapter

from gpuscale.measure import machine, wire
from gpuscale.measure.devices import inventory
from gpuscale.measure.launch import Share, free_ports
from gpuscale.measure.node import Exit, Process, drive
from gpuscale.measure.records import CpuRow, GpuRow

SHARES = TypeAdapter(dict[str, Share])


class Reporter:
    """A listener that passes everything on to the harness."""

    def __init__(self) -> None:
        self._rank, self._lock = int(os.environ["SLURM_PROCID"]), threading.Lock()

    def send(self, *message: Any) -> None:
        with self._lock:
            for frame in wire.encode(self._rank, *message):
                os.write(1, frame)

    def started(self, unix_s: float) -> None:
        self.send("started", unix_s)

    def output(self, chunk: bytes, time_s: float) -> None:
        self.send("output", chunk.decode("latin-1"), time_s)

    def events(self, chunk: bytes, unix_s: float) -> None:
        self.send("events", chunk.decode("latin-1"), unix_s)

    def samples(self, rows: Sequence[GpuRow | CpuRow]) -> None:
        self.send("samples", *([row for row in rows if isinstance(row, kind)] for kind in (GpuRow, CpuRow)))

    def exited(self, end: Exit) -> None:
        self.send("exited", *end)


def main(task: str) -> None:
    reporter, node = Reporter(), os.environ["SLURMD_NODENAME"]
    if task == "describe":
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # Slurm sets it if, and only if, it has assigned GPUs.
        here = inventory()
        devices = [[device.model_dump() for device in each] for each in (here.gpus.values(), here.cores)]
        reporter.send(node, *devices, here.problems, machine.describe())
        return
    signal.signal(signal.SIGTERM, lambda *_: None)  # The keeper gets it too, and then there is an exit to report.
    reporter.send("ready", node, *free_ports())
    if not (line := sys.stdin.buffer.readline()):
        return
    with closing(Process(SHARES.validate_json(line)[node], reporter)) as process:
        drive([process], lambda: process.stop() if select.select([0], [], [], 0)[0] else None)


if __name__ == "__main__":
    main(sys.argv[1])
