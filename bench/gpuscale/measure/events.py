"""Epochs from the JSON lines that a trainer appends to GPUSCALE_EVENTS."""

from collections import defaultdict
from typing import Annotated, Literal, NamedTuple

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


class _Rank(NamedTuple):
    event: _Timed
    start_s: float
    node: str | None


class _Setup(BaseModel):
    event: Literal["setup"]
    settings: dict[str, object]


_EVENT: TypeAdapter[_Timed | _Setup] = TypeAdapter(Annotated[_Timed | _Setup, Field(discriminator="event")])


class Events:
    """Each line about an epoch is one rank's part of it."""

    def __init__(self, run: int, warmup: int) -> None:
        self.bad_lines = 0
        self.setup: dict[str, object] = {}
        self._run, self._warmup = run, warmup
        self._partial: dict[str | None, bytes] = defaultdict(bytes)
        self._positions: dict[int, int] = {}
        self._ranks: list[list[_Rank]] = []
        self._validation_s: dict[int, float] = defaultdict(float)
        self._unwritten: set[int] = set()

    def __len__(self) -> int:
        return len(self._ranks)

    def feed(self, chunk: bytes, written_s: float, launched_s: float, node: str | None = None) -> None:
        """The times of the chunk's last line and of the launch are Unix times by the node's own clock."""
        *lines, rest = (self._partial[node] + chunk).split(b"\n")
        self._partial[node] = rest[: MAX_LINE_BYTES + 1]
        events = [event for line in lines if line.strip() and (event := self._parse(line))]
        # Lines without `end` that arrive together are laid back to back.
        ends: dict[tuple[str, int], float] = {}
        for event in reversed(events):
            if (event.event, event.epoch) not in ends:
                ends[event.event, event.epoch], written_s = written_s, written_s - event.seconds
        for event in events:
            end_s = (event.end or ends[event.event, event.epoch]) - launched_s
            self._add(_Rank(event, max(0, end_s - event.seconds), node))

    def new_rows(self, *, final: bool) -> list[EpochRow]:
        """The latest epoch waits for its other ranks and its validation. A late rank gives a row again."""
        ready = sorted(position for position in self._unwritten if final or position < len(self) - 1)
        self._unwritten.difference_update(ready)
        return [self._row(position) for position in ready]

    def start_s(self) -> float:
        return self._row(0).start_s

    def devices_used(self, given: int) -> int | None:
        """Ranks may each state the job's count, or their own."""
        counts = [event.devices for event, *_ in self._ranks[0] if event.devices is not None] if self else []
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

    def _add(self, rank: _Rank) -> None:
        event = rank.event
        if event.event == "epoch":
            if self._positions.setdefault(event.epoch, len(self)) == len(self):
                self._ranks.append([])
            self._ranks[self._positions[event.epoch]].append(rank)
        else:
            self._validation_s[event.epoch] = max(self._validation_s[event.epoch], event.seconds)
        if event.epoch in self._positions:
            self._unwritten.add(self._positions[event.epoch])

    def _row(self, position: int) -> EpochRow:
        ranks = [rank.event for rank in self._ranks[position]]
        slowest, start_s, node = max(self._ranks[position], key=lambda rank: rank.event.seconds)
        samples = [event.samples for event in ranks if event.samples is not None]
        losses = [event.loss for event in ranks if event.loss is not None]
        return EpochRow(
            self._run,
            position,
            warmup=position < self._warmup,
            start_s=start_s,
            seconds=slowest.seconds,
            samples=sum(samples) or None,
            input_wait_s=slowest.input_wait_s,
            validation_s=self._validation_s.get(slowest.epoch),
            loss=sum(losses) / len(losses) if losses else None,
            node=node,
        )
