"""Epochs from the JSON lines that a trainer appends to GPUSCALE_EVENTS."""

import math
from collections import defaultdict
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from gpuscale.measure.records import EpochRow

MAX_LINE_BYTES = 1 << 20
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Timed(BaseModel):
    event: Literal["epoch", "validation"]
    epoch: int
    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    samples: Amount | None = None
    devices: int | None = None
    end: Amount | None = None
    input_wait_s: Amount | None = None
    loss: float | None = None


class _Setup(BaseModel):
    event: Literal["setup"]
    settings: dict[str, object]


_EVENT: TypeAdapter[_Timed | _Setup] = TypeAdapter(Annotated[_Timed | _Setup, Field(discriminator="event")])


class Events:
    """Each line about an epoch is one rank's part of it."""

    def __init__(self, run: int, warmup: int, launched_s: float) -> None:
        self.bad_lines = 0
        self.setup: dict[str, object] = {}
        self._run, self._warmup, self._launched_s = run, warmup, launched_s
        self._partial = b""
        self._positions: dict[int, int] = {}
        self._ranks: list[list[_Timed]] = []
        self._validation_s: dict[int, float] = defaultdict(float)
        self._unwritten: set[int] = set()

    def __len__(self) -> int:
        return len(self._ranks)

    def feed(self, chunk: bytes, written_s: float) -> None:
        """`written_s` is the Unix time of the chunk's last line."""
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        self._partial = self._partial[: MAX_LINE_BYTES + 1]
        events = [event for line in lines if line.strip() and (event := self._parse(line))]
        # Lines without `end` that arrive together are laid back to back.
        ends: dict[tuple[str, int], float] = {}
        for event in reversed(events):
            if (event.event, event.epoch) not in ends:
                ends[event.event, event.epoch], written_s = written_s, written_s - event.seconds
            event.end = event.end or ends[event.event, event.epoch]
        for event in events:
            self._add(event)

    def new_rows(self, *, final: bool) -> list[EpochRow]:
        """The latest epoch waits for its other ranks and its validation. A late rank gives a row again."""
        ready = sorted(position for position in self._unwritten if final or position < len(self) - 1)
        self._unwritten.difference_update(ready)
        return [self._row(position) for position in ready]

    def start_s(self) -> float:
        return self._row(0).start_s

    def devices_used(self, given: int) -> int | None:
        """Ranks may each state the job's count, or their own."""
        counts = [event.devices for event in self._ranks[0] if event.devices is not None] if self else []
        return None if not counts else given if sum(counts) == given else max(counts)

    def _parse(self, line: bytes) -> _Timed | None:
        try:
            event = _EVENT.validate_json(line if len(line) <= MAX_LINE_BYTES else b"")
        except ValidationError:
            self.bad_lines += 1
            return None
        if isinstance(event, _Setup):
            self.setup |= event.settings
            return None
        return event

    def _add(self, event: _Timed) -> None:
        if event.event == "epoch":
            if self._positions.setdefault(event.epoch, len(self)) == len(self):
                self._ranks.append([])
            self._ranks[self._positions[event.epoch]].append(event)
        else:
            self._validation_s[event.epoch] = max(self._validation_s[event.epoch], event.seconds)
        if event.epoch in self._positions:
            self._unwritten.add(self._positions[event.epoch])

    def _row(self, position: int) -> EpochRow:
        ranks = self._ranks[position]
        slowest = max(ranks, key=lambda event: event.seconds)
        samples = [event.samples for event in ranks if event.samples is not None]
        losses = [event.loss for event in ranks if event.loss is not None]
        return EpochRow(
            self._run,
            position,
            warmup=position < self._warmup,
            start_s=max(0, (slowest.end or math.nan) - slowest.seconds - self._launched_s),
            seconds=slowest.seconds,
            samples=sum(samples) or None,
            input_wait_s=slowest.input_wait_s,
            validation_s=self._validation_s.get(slowest.epoch),
            loss=sum(losses) / len(losses) if losses else None,
        )
