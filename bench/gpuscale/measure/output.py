"""Epochs from a trainer's ordinary output."""

import itertools
import math
import re
import statistics

from gpuscale.measure.records import EpochRow

# "Epoch 3/10", "epoch: 3", "Epoch [3]", "'epoch': 3.0"; not "epochs: 10", "max_epoch=10" or "epoch 3.2s".
_EPOCH = re.compile(rb"epoch(?<![\w-]epoch)[ \t:=#\[(\"']*(\d+)(?:\.0+)?(?![\dsm]|\.\d)")
_BAD_LOSS = re.compile(rb"loss[ \t:=\"']+-?(nan|inf)\b")
_ESCAPES = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST_LINE = 1 << 16
_SHORTEST_EPOCH_S = 0.002
_MAX_SIGHTINGS = 1_000_000


def plain(output: bytes) -> bytes:
    return _ESCAPES.sub(b"", output)


class Output:
    """Notes when each epoch number is printed, in memory that a flood of output does not fill."""

    def __init__(self, pattern: str | None) -> None:
        self._pattern = re.compile(pattern.encode(), re.M) if pattern else None
        self._line = b""
        self._sightings: list[tuple[int, float]] = []
        self._bad_loss = False

    def __len__(self) -> int:
        return len({number for number, _ in self._sightings[-1000:]})

    def feed(self, chunk: bytes, time_s: float) -> bytes:
        """Returns the lines that are now complete. An unfinished one is searched too: a bar never ends its line."""
        text = self._line + chunk
        visible = plain(text[max(0, len(self._line) - 256) :])
        lower = visible.lower()
        self._bad_loss = self._bad_loss or bool(_BAD_LOSS.search(lower))
        for number in self._pattern.findall(visible) if self._pattern else _EPOCH.findall(lower):
            fresh = number.isdigit() and len(number) < 10 and len(self._sightings) < _MAX_SIGHTINGS
            if fresh and not (self._sightings and self._sightings[-1][0] == int(number)):
                self._sightings.append((int(number), time_s))
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - cut > _LONGEST_LINE:
            cut = len(text)
        self._line = text[cut:]
        return text[:cut]

    def rest(self) -> bytes:
        return self._line

    def rows(self, run: int, warmup: int) -> list[EpochRow]:
        """The gaps of the longest evenly rising series of numbers, so that a stray "best epoch: 2" is ignored."""
        numbers = [number for number, _ in self._sightings]
        rises = [after - before for before, after in itertools.pairwise(numbers) if after > before]
        step = max(sorted(set(rises))[:10], key=rises.count, default=1)
        series = max(self._series(1), self._series(step), key=len)
        loss = math.nan if self._bad_loss else None
        rows = [
            EpochRow(run, i, i < warmup, start_s, (end_s - start_s) / (last - first), loss=loss)
            for i, ((first, start_s), (last, end_s)) in enumerate(itertools.pairwise(series))
        ]
        # Numbers that come in a burst were held back by a launcher or a pipe, and their gaps mean nothing.
        timed = [row.seconds for row in rows[warmup:] or rows]
        return rows if timed and statistics.median_low(timed) >= _SHORTEST_EPOCH_S else []

    def _series(self, step: int) -> list[tuple[int, float]]:
        lengths: dict[int, int] = {}
        times: dict[tuple[int, int], float] = {}
        for number, time_s in self._sightings:
            lengths[number] = lengths.get(number - step, 0) + 1
            times.setdefault((number, lengths[number]), time_s)
        last, length = max(times, key=lambda key: key[1], default=(0, 0))
        keys = [(last - step * (length - place), place) for place in range(1, length + 1)]
        return [(key[0], times[key]) for key in keys]
