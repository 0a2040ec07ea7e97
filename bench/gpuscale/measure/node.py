"""One node's part of a run: its process, telemetry and event file. The same code runs here and under Slurm."""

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
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil

from gpuscale.measure.launch import Share
from gpuscale.measure.nvml import Meter
from gpuscale.measure.records import CpuRow, GpuRow
from gpuscale.measure.sampler import Sampler

_KEEPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")))
_POLL_S = 0.25


class Exit(NamedTuple):
    code: int | None
    """None if the command was stopped."""
    wall_s: float
    peak_rss_mb: float = 0
    other_processes: int | None = None
    memory_kills: bool = False
    """Whether the kernel killed anything for lack of memory meanwhile."""
    fault: str | None = None
    """Why the study cannot go on."""


class Listener(Protocol):
    """Hears all that happens on one node. `time_s` and samples count from `started`; Unix times are the node's."""

    def started(self, unix_s: float) -> None: ...
    def output(self, chunk: bytes, time_s: float) -> None: ...
    def events(self, chunk: bytes, unix_s: float) -> None: ...
    def samples(self, rows: Sequence[GpuRow | CpuRow]) -> None: ...
    def exited(self, end: Exit) -> None: ...


class Running(Protocol):
    """What `drive` attends to: a process here, or a Slurm step."""

    def streams(self) -> list[int]:
        """The files to wait on; none once it has ended."""

    def read(self, stream: int) -> bool:
        """False if there was nothing."""

    def poll(self) -> None: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


def drive(everything: Sequence[Running], tick: Callable[[], None]) -> None:
    """Until all have ended. `tick` is called a few times a second."""
    silent: set[int] = set()
    next_poll = 0.0
    while streams := {stream: each for each in everything for stream in each.streams()}:
        if time.monotonic() >= next_poll:
            next_poll = time.monotonic() + _POLL_S
            silent.clear()
            for each in dict.fromkeys(streams.values()):
                each.poll()
            tick()
        for stream in select.select(streams.keys() - silent, [], [], max(0, next_poll - time.monotonic()))[0]:
            if stream in streams[stream].streams() and not streams[stream].read(stream):
                silent.add(stream)


class Process:
    def __init__(self, share: Share, listener: Listener) -> None:
        self._listener, self._ended = listener, False
        self._meters = [Meter(gpu) for gpu in share.gpus]
        self._others, self._oom_kills = self._other_processes(), _oom_kills()
        self._event_file = tempfile.NamedTemporaryFile("rb", buffering=0, prefix="gpuscale-")  # noqa: SIM115
        # Programs write to a terminal line by line, but to a pipe only when a buffer fills.
        self._terminal, inner = os.openpty()
        tty.setraw(inner)
        termios.tcsetwinsize(inner, (40, 120))
        os.set_blocking(self._terminal, False)
        cores = share.cores or sorted(os.sched_getaffinity(0))
        self._polled_s = time.time()
        listener.started(self._polled_s)
        self._start = time.monotonic()
        self._keeper = subprocess.Popen(
            [*_KEEPER, str(inner), ",".join(map(str, cores)), *share.command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[inner],
            cwd=share.directory,
            env=os.environ | share.variables | {"GPUSCALE_EVENTS": self._event_file.name},
            start_new_session=True,  # Out of reach of whatever kills the harness's process group.
        )
        os.close(inner)
        assert self._keeper.stdin and self._keeper.stdout
        self._lifeline, self._report = self._keeper.stdin, self._keeper.stdout
        self.sampler = Sampler(share.run, self._keeper.pid, self._meters, len(cores), self._start, listener.samples)
        self.sampler.start()

    def streams(self) -> list[int]:
        return [] if self._ended else [self._terminal, self._report.fileno()]

    def read(self, stream: int) -> bool:
        if stream != self._terminal:
            self._collect()
            return True
        try:
            chunk = os.read(self._terminal, 1 << 16)
        except OSError:  # Nothing more for now, or for ever.
            return False
        self._listener.output(chunk, time.monotonic() - self._start)
        return bool(chunk)

    def poll(self) -> None:
        while chunk := self._event_file.read(1 << 20):
            written_s = os.fstat(self._event_file.fileno()).st_mtime  # By a file server's clock, perhaps.
            self._listener.events(chunk, min(max(written_s, self._polled_s), time.time()))
        self._polled_s = time.time()
        if self.sampler.fault:
            self.stop()

    def stop(self) -> None:
        self._lifeline.close()

    def close(self) -> None:
        self.stop()
        self._keeper.wait()
        self.sampler.finish()
        self._report.close()
        self._event_file.close()
        os.close(self._terminal)

    def _collect(self) -> None:
        """The keeper has reported: nothing of the run is alive."""
        report = self._report.read().split()
        code, wall_s, peak_kb = map(float, report) if report else (0, time.monotonic() - self._start, 0)
        self.sampler.finish()
        if not report and self._keeper.wait() < 0:  # Something killed the keeper before it could clear up.
            for process in self.sampler.processes:
                with suppress(psutil.Error):
                    process.kill()
        while self.read(self._terminal):
            pass
        self.poll()
        if not (fault := self.sampler.fault) and self._others is not None:
            self._others = max(self._others, self._other_processes() or 0)
        peak_mb, kills = max(self.sampler.peak_rss_mb, peak_kb / 1024), _oom_kills() != self._oom_kills
        self._ended = True
        self._listener.exited(Exit(int(code) if report else None, wall_s, peak_mb, self._others, kills, fault))

    def _other_processes(self) -> int | None:
        """Asked only while the run has none of its own, since NVML's process numbers may be the host's."""
        counts = [count for meter in self._meters if (count := meter.processes()) is not None]
        return max(counts, default=None)


def _oom_kills() -> list[str]:
    counters = Path("/proc/vmstat")
    return re.findall(r"^oom_kill (\d+)", counters.read_text(), re.M) if counters.exists() else []
