"""Runs launches on this machine and watches them until they end."""

import os
import re
import select
import subprocess
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from gpuscale.errors import StudyError
from gpuscale.measure.events import Events
from gpuscale.measure.launch import Launch
from gpuscale.measure.nvml import Meter
from gpuscale.measure.output import Output
from gpuscale.measure.privacy import Veil
from gpuscale.measure.records import EpochRow, RunRow, Sink, Status, Timing
from gpuscale.measure.sampler import Sampler

_KEEPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")))
_POLL_S = 0.25
_TAIL_BYTES = 1 << 14
_OUT_OF_MEMORY = re.compile(rb"out.?of.?memory|resource.?exhausted|MemoryError|OOM when|bad_alloc|ALLOC_FAILED", re.I)


class Process:
    """One run, from its launch to its row."""

    def __init__(self, launch: Launch, sink: Sink) -> None:
        self.row: RunRow | None = None
        self._launch, self._sink, self._veil = launch, sink, Veil()
        self._meters = [Meter(gpu) for gpu in launch.gpus]
        self._others = self._other_processes()
        self._oom_kills = _oom_kills()
        self._ended_as: Status | None = None
        self._tail = b""
        self._event_file = tempfile.NamedTemporaryFile("rb", buffering=0, prefix="gpuscale-")  # noqa: SIM115
        # Programs write to a terminal line by line, but to a pipe only when a buffer fills.
        self.terminal, inner = os.openpty()
        tty.setraw(inner)
        termios.tcsetwinsize(inner, (40, 120))
        os.set_blocking(self.terminal, False)
        self._launched_s, self.start = time.time(), time.monotonic()
        self._heard = self.start
        self._events = Events(launch.run, launch.job.warmup, self._launched_s)
        self._output = Output(launch.job.epoch_pattern)
        self._keeper = subprocess.Popen(
            [*_KEEPER, str(inner), ",".join(map(str, launch.cores)), *launch.command()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[inner],
            cwd=launch.directory,
            env=os.environ | launch.variables() | {"GPUSCALE_EVENTS": self._event_file.name},
            start_new_session=True,  # Out of reach of whatever kills the harness's process group.
        )
        os.close(inner)
        assert self._keeper.stdin and self._keeper.stdout
        self._lifeline, self.report = self._keeper.stdin, self._keeper.stdout
        self.sampler = Sampler(launch.run, self._keeper.pid, self._meters, len(launch.cores), self.start, sink)
        self.sampler.start()

    @property
    def epochs(self) -> int:
        return len(self._events) or len(self._output)

    def read_output(self) -> bool:
        try:
            chunk = os.read(self.terminal, 1 << 16)
        except OSError:  # Nothing more for now, or for ever.
            return False
        self._heard = time.monotonic()
        self._log(self._output.feed(chunk, self._heard - self.start))
        return bool(chunk)

    def poll(self) -> None:
        self._read_events(final=False)
        if time.monotonic() - self._heard > self._launch.job.timeout_s:
            self.end("timeout")
        if self.sampler.fault:
            self.end("interrupted")

    def end(self, status: Status) -> None:
        self._ended_as = self._ended_as or status
        self._lifeline.close()

    def collect(self) -> None:
        """Called when the keeper has reported: nothing of the run is alive."""
        report = self.report.read().split()
        wall_s = float(report[1]) if report else time.monotonic() - self.start
        self.sampler.finish()
        if not report and self._keeper.wait() < 0:  # Something killed the keeper before it could clear up.
            for process in self.sampler.processes:
                with suppress(psutil.Error):
                    process.kill()
        while self.read_output():
            pass
        self._log(self._output.rest())
        self._read_events(final=True)
        code = int(report[0]) if report else None
        launch, status = self._launch, self._status(code)
        timing, startup_s = self._settle_epochs(status, wall_s)
        if not self.sampler.fault and self._others is not None:
            self._others = max(self._others, self._other_processes() or 0)
        setup = " ".join(f"{name}={value}" for name, value in self._events.setup.items())
        self.row = RunRow(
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
            exit_code=code,
            wall_s=wall_s,
            startup_s=startup_s,
            peak_rss_mb=max(self.sampler.peak_rss_mb, int(report[2]) / 1024 if report else 0) or None,
            point=launch.slot[0],
            launched_s=self._launched_s,
            timing=timing,
            devices_used=self._events.devices_used(launch.replicas),
            other_processes=self._others,
            bad_events=self._events.bad_lines,
            setup=" ".join(self._veil.hide_text(setup).split()) or None,
        )
        self._sink.add([self.row])

    def close(self) -> None:
        self._lifeline.close()
        self._keeper.wait()
        self.sampler.finish()
        self.report.close()
        self._event_file.close()
        os.close(self.terminal)

    def _log(self, lines: bytes) -> None:
        if lines:
            self._tail = (self._tail + lines)[-_TAIL_BYTES:]
            self._sink.log(self._launch.run, self._veil.hide(lines))

    def _read_events(self, *, final: bool) -> None:
        while chunk := self._event_file.read(1 << 20):
            self._heard = time.monotonic()
            self._events.feed(chunk, os.fstat(self._event_file.fileno()).st_mtime)
        if final:
            self._events.feed(b"\n", time.time())
        self._sink.add(self._events.new_rows(final=final))

    def _status(self, code: int | None) -> Status:
        if self.sampler.fault:
            return "interrupted"
        if code == 0:
            return "ok"
        if code is None:  # The keeper was told to stop: by us, or by a signal to every process of the job.
            return self._ended_as or "interrupted"
        killed_for_memory = code in (-9, 137) and _oom_kills() != self._oom_kills
        return "oom" if killed_for_memory or _OUT_OF_MEMORY.search(self._tail) else "failed"

    def _settle_epochs(self, status: Status, wall_s: float) -> tuple[Timing, float | None]:
        """The best source of epochs that the run gave, and its start-up time."""
        if self._events:
            return "events", self._events.start_s()
        if rows := self._output.rows(self._launch.run, self._launch.job.warmup):
            self._sink.add(rows)
            return "output", rows[0].start_s
        if status == "ok":
            self._sink.add([EpochRow(self._launch.run, 0, warmup=False, start_s=0, seconds=wall_s)])
        return "process", None

    def _other_processes(self) -> int | None:
        """Asked only while the run has none of its own, since NVML's process numbers may be the host's."""
        counts = [count for meter in self._meters if (count := meter.processes()) is not None]
        return max(counts, default=None)


def run_together(launches: Sequence[Launch], sink: Sink, watch: Callable[[Sequence[Process]], None]) -> list[RunRow]:
    """`watch` sees the running processes a few times a second, and may end them."""
    with ExitStack() as stack:
        processes = [stack.enter_context(closing(Process(launch, sink))) for launch in launches]
        silent: set[int] = set()
        next_poll = 0.0
        while running := [process for process in processes if process.row is None]:
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + _POLL_S
                silent.clear()
                for process in running:
                    process.poll()
                watch(running)
            streams = {stream for process in running for stream in (process.terminal, process.report.fileno())}
            ready = select.select(streams - silent, [], [], max(0, next_poll - time.monotonic()))[0]
            for process in running:
                if process.terminal in ready and not process.read_output():
                    silent.add(process.terminal)
                if process.report.fileno() in ready:
                    process.collect()
    faults: list[StudyError] = [process.sampler.fault for process in processes if process.sampler.fault]
    if faults:
        raise faults[0]
    return [process.row for process in processes if process.row]


def _oom_kills() -> list[str]:
    counters = Path("/proc/vmstat")
    return re.findall(r"^oom_kill (\d+)", counters.read_text(), re.M) if counters.exists() else []
