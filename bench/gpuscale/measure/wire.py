"""Messages from the nodes of a Slurm step to the harness, over the one output that srun gives them all."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_PIECE = 900  # srun keeps a task's line whole up to 1,024 bytes, and may mix longer ones with other tasks'.
_FRAME = re.compile(rb"(.*?)@gpuscale (\d+)([+.])(.*)", re.S)


def encode(rank: int, *message: Any) -> list[bytes]:
    text = json.dumps(message)
    starts = range(0, len(text), _PIECE)
    return [f"@gpuscale {rank}{'.' if i == starts[-1] else '+'}{text[i : i + _PIECE]}\n".encode() for i in starts]


class Decoder:
    def __init__(self) -> None:
        self._line = b""
        self._pieces: dict[int, list[bytes]] = defaultdict(list)

    def feed(self, chunk: bytes) -> Iterator[tuple[int, list[Any]] | bytes]:
        """Each whole message with its rank; and as they are, the lines of srun itself."""
        *lines, self._line = (self._line + chunk).split(b"\n")
        for line in lines:
            frame = _FRAME.fullmatch(line)
            if other := frame[1] if frame else line:
                yield other + b"\n"
            if frame:
                self._pieces[rank := int(frame[2])].append(frame[4])
                if frame[3] == b".":
                    yield rank, json.loads(b"".join(self._pieces.pop(rank)))
