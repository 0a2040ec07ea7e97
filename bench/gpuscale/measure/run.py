"""One run, from what its nodes report to its rows, whichever launcher started it."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Protocol

from gpuscale.errors import StudyError
from gpuscale.measure.events import Events
from gpuscale.measure.launch import Launch
from gpuscale.measure.node import Exit, Listener, Running, drive
from gpuscale.measure.output import Output
from gpuscale.measure.privacy import Veil
from gpuscale.measure.records import CpuRow, EpochRow, GpuRow, RunRow, Sink, Status, Timing
from gpuscale.plan.study import Pool

_TAIL_BYTES = 1 << 14
_OUT_OF_MEMORY = re.compile(rb"out.?of.?memory|resource.?exhausted|MemoryError|OOM when|bad_alloc|ALLOC_FAILED", re.I)


class Launcher(Protocol):
    """This machine, or a Slurm allocation."""

    def offer(self, gpus: Sequence[str] | None) -> tuple[Pool, str]:
        """The devices, and if they are cores, why there is no GPU."""

    def machine(self) -> dict[str, str]: ...
    def adopt(self, pool: Pool, *, numbered: bool) -> Pool:
        """The devices that take the place of `pool` when a study is resumed."""

    def command(self, launch: Launch) -> list[str]: ...
    def start(self, launch: Launch, nodes: Sequence[Listener]) -> Running:
        """Each listener hears of its node's exit in the end, whatever happens."""


class Run:
    def __init__(self, launch: Launch, launcher: Launcher, sink: Sink) -> None:
        self.row: RunRow | None = None
        self.launch, self.sink, self.veil = launch, sink, Veil()
        self.start = self.heard = time.monotonic()
        self.events = Events(launch.run, launch.job.warmup)
        self.exits: list[Exit] = []
        """In the order in which the nodes ended."""
        self._ended_as: Status | None = None
        self._launched = False
        self._nodes = [_Node(self, name, first=not rank) for rank, name in enumerate(launch.nodes)]
        self.running = launcher.start(launch, self._nodes)

    @property
    def epochs(self) -> int:
        return len(self.events) or len(self._nodes[0].lines)

    def since_launch(self, now: float) -> float:
        """The launch is when the first node starts the command: the time that srun takes is not the command's."""
        if not self._launched:
            self._launched, self.start = True, now
        return now - self.start

    def poll(self) -> None:
        if time.monotonic() - self.heard > self.launch.job.timeout_s:
            self.end("timeout")

    def end(self, status: Status) -> None:
        self._ended_as = self._ended_as or status
        self.running.stop()

    def node_exited(self, end: Exit) -> None:
        self.exits.append(end)
        if len(self.exits) == len(self._nodes):
            self.row = self._row()
            self.sink.add([self.row])
        elif end.code != 0:  # The other workers would wait for this one for ever.
            self.running.stop()

    def _row(self) -> RunRow:
        launch, exits = self.launch, self.exits
        self.sink.add(self.events.new_rows(final=True))
        cause = next((end for end in exits if end.code != 0), exits[0])
        status, wall_s = self._status(cause), max(end.wall_s for end in exits)
        timing, startup_s = self._settle_epochs(status, wall_s)
        setup = " ".join(f"{name}={value}" for name, value in self.events.setup.items())
        return RunRow(
            run=launch.run,
            workload=launch.job.name,
            backend=launch.job.backend,
            role=launch.point.role,
            group=launch.group,
            device_kind=launch.kind,
            devices=len(launch.devices),
            device_ids=" ".join(device.id for device in launch.devices),
            fraction=launch.point.fraction,
            batch=launch.point.batch if launch.job.takes_batch else None,
            repeat=launch.slot[1],
            status=status,
            exit_code=cause.code,
            wall_s=wall_s,
            startup_s=startup_s,
            peak_rss_mb=max(end.peak_rss_mb for end in exits) or None,
            point=launch.slot[0],
            launched_s=time.time() - (time.monotonic() - self.start),
            timing=timing,
            devices_used=self.events.devices_used(launch.replicas),
            other_processes=max((n for end in exits if (n := end.other_processes) is not None), default=None),
            bad_events=self.events.bad_lines,
            setup=" ".join(self.veil.hide_text(setup).split()) or None,
            nodes=" ".join(filter(None, launch.nodes)) or None,
        )

    def _status(self, cause: Exit) -> Status:
        if any(end.fault for end in self.exits):
            return "interrupted"
        if cause.code == 0:
            return "ok"
        if self._ended_as or cause.code is None:  # It was told to stop: by us, or by a signal to the whole job.
            return self._ended_as or "interrupted"
        killed_for_memory = cause.code in (-9, 137) and cause.memory_kills
        return "oom" if killed_for_memory or any(_OUT_OF_MEMORY.search(node.tail) for node in self._nodes) else "failed"

    def _settle_epochs(self, status: Status, wall_s: float) -> tuple[Timing, float | None]:
        """The best source of epochs that the run gave, and its start-up time."""
        if self.events:
            return "events", self.events.start_s()
        first = self._nodes[0]  # The other workers' lines would only repeat its epochs.
        if rows := first.lines.rows(self.launch.run, self.launch.job.warmup):
            self.sink.add(row._replace(node=first.name) for row in rows)
            return "output", rows[0].start_s
        if status == "ok":
            self.sink.add([EpochRow(self.launch.run, 0, warmup=False, start_s=0, seconds=wall_s)])
        return "process", None


class _Node:
    """Puts one node's reports on the run's clock. That node's own clock is trusted only for differences."""

    def __init__(self, run: Run, name: str | None, *, first: bool) -> None:
        self.name, self.lines, self.tail = name, Output(run.launch.job.epoch_pattern), b""
        self._run, self._prefix = run, b"" if first else f"[{name}] ".encode()
        self._offset_s = self._zero_s = self._written_s = 0.0

    def started(self, unix_s: float) -> None:
        self._run.heard = now = time.monotonic()
        self._offset_s = self._run.since_launch(now)
        self._zero_s = unix_s - self._offset_s

    def output(self, chunk: bytes, time_s: float) -> None:
        self._run.heard = time.monotonic()
        self._log(self.lines.feed(chunk, time_s + self._offset_s))

    def events(self, chunk: bytes, unix_s: float) -> None:
        self._run.heard, self._written_s = time.monotonic(), unix_s
        self._run.events.feed(chunk, unix_s, self._zero_s, self.name)
        self._run.sink.add(self._run.events.new_rows(final=False))

    def samples(self, rows: Sequence[GpuRow | CpuRow]) -> None:
        self._run.sink.add([row._replace(time_s=row.time_s + self._offset_s, node=self.name) for row in rows])

    def exited(self, end: Exit) -> None:
        self._log(self.lines.rest())
        self.events(b"\n", self._written_s)  # Ends an unfinished line.
        self._run.node_exited(end._replace(wall_s=end.wall_s + self._offset_s))

    def _log(self, lines: bytes) -> None:
        if lines:
            self.tail = (self.tail + lines)[-_TAIL_BYTES:]
            marked = b"".join(self._prefix + line for line in lines.splitlines(True)) if self._prefix else lines
            self._run.sink.log(self._run.launch.run, self._run.veil.hide(marked))


def run_together(
    launches: Sequence[Launch], launcher: Launcher, sink: Sink, watch: Callable[[Sequence[Run]], None]
) -> list[RunRow]:
    """`watch` sees the runs that are still going a few times a second, and may end them."""
    with ExitStack() as stack:
        runs: list[Run] = []
        for launch in launches:
            runs.append(Run(launch, launcher, sink))
            stack.enter_context(closing(runs[-1].running))

        def tick() -> None:
            if going := [run for run in runs if run.row is None]:
                for run in going:
                    run.poll()
                watch(going)

        drive([run.running for run in runs], tick)
    if fault := next((end.fault for run in runs for end in run.exits if end.fault), None):
        raise StudyError(fault)
    return [run.row for run in runs if run.row]
