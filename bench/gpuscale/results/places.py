"""Where a study's folders are, and how it refers to them without naming this machine's paths."""

import os
from datetime import datetime
from pathlib import Path

from gpuscale.errors import InputError
from gpuscale.measure.privacy import Veil, reveal
from gpuscale.plan.study import Study
from gpuscale.results import writer


def destination(title: str, out: Path | None, plots: Path | None) -> tuple[Path, Path]:
    name = f"{title}-{datetime.now():%Y%m%d-%H%M%S}"
    folder, plots = out or Path("results", name), plots or (out / "plots" if out else Path("plots", name))
    for option, path in {"--out": folder, "--plots": plots}.items():
        nearest = next(each for each in (path, *path.absolute().parents) if os.access(each, os.F_OK))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise InputError(f"Cannot write in {path}: {nearest} is not a folder open to you. Choose another {option}.")
    writer.refuse_existing(folder)
    return folder, plots


def create(folder: Path, plots: Path, study: Study) -> None:
    """Writes the study with its secrets and the home directory hidden."""
    veil = Veil()

    def hidden(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(veil.hide_text, words))

    def portable(path: Path) -> str:
        """Relative, so that a project can move as a whole, unless the way there would spell out other folders."""
        path, home = path.resolve(), folder.resolve()
        near = path.is_relative_to(home) or all(each.is_relative_to(Path.cwd()) for each in (path, home))
        return os.path.relpath(path, home) if near else veil.hide_text(str(path))

    jobs = [
        job.model_copy(update={"command": hidden(job.command), "prepare": hidden(job.prepare)}) for job in study.jobs
    ]
    update = {
        "created": datetime.now().astimezone().isoformat(timespec="seconds"),
        "directory": "." if study.imported else portable(Path()),
        "plots": portable(plots),
        "words": hidden(study.words),
        "jobs": tuple(jobs),
    }
    writer.create(folder, study.model_copy(update=update))


def locate(folder: Path, stored: str) -> Path:
    return (folder / reveal(stored)).resolve()
