"""Shows the run, the epoch and the time left: live on a terminal, and as plain lines elsewhere."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from rich.live import Live
from rich.text import Text

from gpuscale.measure.records import RunRow
from gpuscale.plan.rounds import Schedule, Slot
from gpuscale.plan.study import Study
from gpuscale.report.document import printable
from gpuscale.report.terminal import Console

_REFRESH_S = 1


class Progress:
    def __init__(self, study: Study, schedule: Schedule, log_tail: Callable[[int], str]) -> None:
        self._study, self._schedule, self._log_tail = study, schedule, log_tail
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._count = self._epochs = 0
        self._label = ""
        self._start = self._shown = 0.0
        self._due_s: float | None = None

    def started(self, slot: Slot) -> None:
        study, pending = self._study, self._schedule.pending()
        self._count += 1
        total = f"/{self._count + len(pending) - 1}" if pending else ", for precision"
        self._label = printable(f"[{self._count}{total}] {study.describe(slot[0])}")
        self._epochs = study.job(slot[0]).warmup + study.job(slot[0]).epochs
        self._start, self._shown = time.monotonic(), 0
        self._due_s = self._schedule.expected_s([index for index, _ in pending or [slot]])
        if self._console.is_terminal:
            with suppress(OSError):
                self._live.start()
        else:
            self._console.print(f"{self._label}{self._left()}")

    def reached(self, epochs: int) -> None:
        if self._console.is_terminal and time.monotonic() - self._shown >= _REFRESH_S:
            self._shown = time.monotonic()
            epoch = f"epoch {epochs}" + (f" of {self._epochs}" if epochs <= self._epochs else "")
            with suppress(OSError):
                self._live.update(Text(f"{self._label}: {epoch if epochs else 'starting'}{self._left()}"), refresh=True)

    def finished(self, rows: Sequence[RunRow]) -> None:
        self.close()
        worst = next((row for row in rows if row.status != "ok"), rows[0])
        self._console.print(f"{self._label}: {worst.status} in {worst.wall_s:.1f} s")
        if worst.status not in ("ok", "interrupted"):
            for line in self._log_tail(worst.run).splitlines()[-3:]:
                self._console.print(f"    {line}", style="dim")

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _left(self) -> str:
        if self._due_s is None:
            return ""
        return f", about {timedelta(seconds=round(max(0, self._due_s - time.monotonic() + self._start)))} left"
