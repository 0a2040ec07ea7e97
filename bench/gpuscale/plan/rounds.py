"""The order of launches: rounds, each shuffled, so that drift hits all points alike."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from statistics import fmean

from gpuscale.plan.study import Study

Slot = tuple[int, int]
"""A point and a repeat."""


class Schedule:
    """Gives the next slot to launch, in the light of what has been recorded."""

    def __init__(self, study: Study, imprecise: Callable[[], Collection[int]]) -> None:
        self._study, self._imprecise = study, imprecise
        self._done: set[Slot] = set()
        self._wall_s: dict[int, list[float]] = defaultdict(list)
        self._strikes: dict[int, int] = defaultdict(int)
        self._tried: set[Slot] = set()

    def restore(self, slot: Slot, status: str, wall_s: float) -> None:
        """A launch from before a resume. Its failure counts for nothing now: the cause may be mended."""
        self._wall_s[slot[0]].append(wall_s)
        if status == "ok":
            self._done.add(slot)

    def record(self, slot: Slot, status: str, wall_s: float) -> None:
        self.restore(slot, status, wall_s)
        self._tried.add(slot)
        # Two failures in a row are hopeless, and so is running out of memory once.
        self._strikes[slot[0]] = 0 if status == "ok" else self._strikes[slot[0]] + (2 if status == "oom" else 1)

    def pending(self) -> list[Slot]:
        """What is left of the fixed rounds."""
        slots = (
            (point, repeat) for point in range(len(self._study.points)) for repeat in range(self._study.repeats(point))
        )
        return [slot for slot in slots if self._is_open(slot)]

    def expected_s(self, points: Sequence[int]) -> float | None:
        """For one launch of each. A point that has not run yet is taken for an average one."""
        known = {point: fmean(times) for point, times in self._wall_s.items()}
        usual = fmean(known.values()) if known else 0
        return sum(known.get(point, usual) for point in points) or None

    def affords(self, points: Sequence[int]) -> bool:
        spent_s = sum(map(sum, self._wall_s.values()))
        return spent_s + (self.expected_s(points) or 0) <= (self._study.budget_s or 0)

    def __iter__(self) -> Iterator[Slot]:
        points = range(len(self._study.points))
        fixed = max(map(self._study.repeats, points))
        for repeat in range(fixed):
            yield from self._round([point for point in points if repeat < self._study.repeats(point)], repeat)
        if self._study.budget_s is None:
            return
        for repeat in itertools.count(fixed):
            wanted = [point for point in sorted(self._imprecise()) if self._strikes[point] < 2]
            if not wanted or not self.affords(wanted):
                return
            yield from self._round(wanted, repeat)

    def _round(self, points: list[int], repeat: int) -> Iterator[Slot]:
        random.Random(f"{self._study.jobs[0].seed} {repeat}").shuffle(points)
        return ((point, repeat) for point in points if self._is_open((point, repeat)))

    def _is_open(self, slot: Slot) -> bool:
        return slot not in self._done and slot not in self._tried and self._strikes[slot[0]] < 2
