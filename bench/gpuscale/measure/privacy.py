"""Keeps secrets and the home directory out of a results folder, by writing `${hidden:NAME}` in their place."""

import os
import re
from pathlib import Path

from gpuscale.errors import InputError

_SECRET_NAME = re.compile(
    r"TOKEN|JWT|SECRET|PASSW|CREDENTIAL|(^|_)(API_?|ACCESS_?)?(KEY|PASS|PAT|AUTH|DSN|COOKIE)S?(_|$)", re.I
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:]*:[^/\s]+@")
_SHORTEST = 6  # Hiding a value such as "1" or "false" would garble everything else.
_MARK = re.compile(r"\$\{hidden:(\w+)\}")


class Veil:
    def __init__(self) -> None:
        marks: dict[bytes, bytes] = {}
        for name, value in os.environ.items():
            if _SECRET_NAME.search(name) or _URL_WITH_PASSWORD.search(value):
                # Output is hidden line by line, so each line of a key file is a secret of its own.
                parts = [part for part in (value, *value.splitlines()) if len(part) >= _SHORTEST]
                marks |= {os.fsencode(part): os.fsencode(f"${{hidden:{name}}}") for part in parts}
        self._secrets = sorted(marks.items(), key=lambda pair: -len(pair[0]))
        home = Path(os.environ.get("HOME") or "/")
        spellings = [bytes(path) for path in (home.resolve(), home) if path.name]  # On clusters it is often a link.
        self._homes = {home: re.compile(rb"(?<![\w.-])" + re.escape(home) + rb"(?![\w.-])") for home in spellings}

    def hide(self, text: bytes) -> bytes:
        for secret, mark in self._secrets:
            text = text.replace(secret, mark)
        for home, pattern in self._homes.items():
            text = pattern.sub(b"${hidden:HOME}", text) if home in text else text
        return text

    def hide_text(self, text: str) -> str:
        return os.fsdecode(self.hide(os.fsencode(text)))


def reveal(text: str) -> str:
    """The text as it was, from this process's environment."""
    try:
        return _MARK.sub(lambda mark: os.environ[mark[1]], text)
    except KeyError as error:
        raise InputError(f"The study's command held the value of {error.args[0]}. Set that variable again.") from error
