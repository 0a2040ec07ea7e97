"""Takes a study through its schedule, one launch at a time, until it is done or a signal comes."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from gpuscale.errors import StudyError
from gpuscale.measure.launch import launches
from gpuscale.measure.records import RunRow, Sink
from gpuscale.measure.run import Launcher, Run, run_together
from gpuscale.plan.rounds import Schedule, Slot
from gpuscale.plan.study import Study


class Display(Protocol):
    def started(self, slot: Slot) -> None: ...
    def reached(self, epochs: int) -> None: ...
    def finished(self, rows: Sequence[RunRow]) -> None: ...


def measure(
    study: Study, schedule: Schedule, directory: Path, launcher: Launcher, sink: Sink, display: Display
) -> int | None:
    """Returns the number of the signal that stopped it, if one did."""
    with _noting_signals() as signals:

        def watch(runs: Sequence[Run]) -> None:
            display.reached(min(run.epochs for run in runs))
            if signals:
                for run in runs:
                    run.end("interrupted")

        for slot in schedule:
            if signals:
                break
            display.started(slot)
            try:
                rows = run_together(launches(study, slot, directory, sink), launcher, sink, watch)
            except StudyError:
                if signals:  # The end of a Slurm job comes as a fault and as a signal.
                    break
                raise
            schedule.record(slot, joint_status(row.status for row in rows), max(row.wall_s for row in rows))
            display.finished(rows)
    return signals[0] if signals else None


def joint_status(statuses: Iterable[str]) -> str:
    """Runs side by side succeed only together."""
    return next((status for status in statuses if status != "ok"), "ok")


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """A flag instead of an exception, so that no signal lands between a measurement and its row."""
    received: list[int] = []
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if not (number == signal.SIGHUP and handler == signal.SIG_IGN):  # As under nohup.
            signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
