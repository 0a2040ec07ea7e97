"""Work on many images at once. Threads suffice: Pillow and OpenCV release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(pool: Executor, work: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """Like `pool.map`, but with at most `depth` results waiting, so that memory stays constant."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > depth:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def with_bar(items: Iterable[T], total: int, description: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(items, description, total, console=console, refresh_per_second=2) if console.is_terminal else items


def in_parallel(work: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    if items:
        with ThreadPoolExecutor(cores()) as pool:
            yield from with_bar(ahead(pool, work, items, 8 * cores()), len(items), description)
