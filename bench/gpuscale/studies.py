"""Starts and resumes studies: plan, measure, results, in that order."""

import os
import shlex
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from pathlib import Path

from gpuscale.errors import InputError, StudyError
from gpuscale.measure import machine
from gpuscale.measure.devices import choose_pool, inventory
from gpuscale.measure.jobs import build_caches, describe_data, find_jobs
from gpuscale.measure.privacy import Veil, reveal
from gpuscale.measure.records import RunRow
from gpuscale.measure.scheduler import joint_status, measure
from gpuscale.plan.options import Request
from gpuscale.plan.planner import plan
from gpuscale.plan.rounds import Schedule
from gpuscale.plan.study import Study, devices_phrase
from gpuscale.results import writer
from gpuscale.results.format import read_study


def start(request: Request) -> int:
    here = inventory()
    pool = choose_pool(request.options.gpus, here)
    folder, plots = destination(request.title, request.options.out, request.options.plots)
    study = plan(request, find_jobs(request.sweeps), pool)
    build_caches(study.jobs, Path())
    facts = {"machine": machine.describe(), "environment": machine.environment()}
    create(folder, plots, study.model_copy(update=facts))
    cause = f" (no GPU: {'; '.join(here.problems)})" if pool.kind == "cpu" else ""
    return _measure(folder, f"Measuring on {devices_phrase(pool.kind, len(study.pool.devices))}{cause}, into {folder}")


def resume(folder: Path) -> int:
    study = read_study(folder)
    if study.imported:
        raise InputError(f"{folder} was imported, so there is nothing to run. Use: gpuscale report {folder}")
    _refuse_other_conditions(study)
    if not (directory := locate(folder, study.directory)).is_dir():
        raise InputError(f"The study's commands ran in {directory}, which is gone. Restore it, or start a new study.")
    for job in study.jobs:
        list(map(reveal, job.command))
        if job.data and describe_data(job.prepare, directory).fingerprint != job.data.fingerprint:
            raise InputError(f"The data of {job.name} has changed since the study began. Start a new study.")
    build_caches(study.jobs, directory)
    return _measure(folder, f"Resuming {folder}")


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


def _refuse_other_conditions(study: Study) -> None:
    here = inventory()
    same = {"id", "name", "number"} if study.numeric_ids else {"id", "name"}
    present = [device.model_dump(include=same) for device in (*here.gpus.values(), *here.cores)]
    absent = [f"{d.name} {d.id}" for d in study.pool.devices if d.model_dump(include=same) not in present]
    now = machine.describe() if here.cores else {}
    absent += [f"{key} {study.machine[key]}" for key in ("cpu", "cpu threads") if now.get(key) != study.machine[key]]
    if absent:
        raise InputError(
            f"This is not the hardware that the study began on: it lacks {absent[0]}. "
            "Times from two machines do not mix. Resume it there, or start a new study."
        )
    then = study.environment | {"the driver": study.machine.get("driver")}
    now = machine.environment() | {"the driver": now.get("driver", "")}
    for name in sorted((then.keys() | now.keys()) - {"CUDA_VISIBLE_DEVICES"}):
        if (then.get(name) or "") != now.get(name, ""):
            raise InputError(
                f"{name} was {then.get(name) or 'unset'} when the study began, and is {now.get(name) or 'unset'} now. "
                "That can change the times. Set it back, or start a new study."
            )


def _measure(folder: Path, greeting: str) -> int:
    # These load pandas and matplotlib, which bad input should not have to wait for.
    from gpuscale.analysis.study import analyse
    from gpuscale.report.progress import Progress
    from gpuscale.report.terminal import Console
    from gpuscale.reports import publish
    from gpuscale.results.reader import log_tail, read_results, read_rows

    study, console = read_study(folder), Console(stderr=True)
    again = f"To go on: gpuscale resume {shlex.quote(str(folder))}"
    with writer.appending(folder) as sink:
        schedule = Schedule(study, lambda: analyse(read_results(folder)).imprecise())
        _restore(schedule, study, read_rows(folder, RunRow))
        console.print(greeting)
        try:
            with closing(Progress(study, schedule, lambda run: log_tail(folder, run))) as progress:
                signal = measure(study, schedule, locate(folder, study.directory), sink, progress)
        except StudyError as error:
            raise StudyError(f"{error} {again}") from error
        if signal:
            console.print(f"Stopped. What was measured is kept. {again}")
            return 128 + signal
        return publish(folder)


def _restore(schedule: Schedule, study: Study, runs: list[RunRow]) -> None:
    launches: dict[int, list[RunRow]] = defaultdict(list)
    for run in runs:
        launches[run.group or run.run].append(run)
    for rows in launches.values():
        first = rows[0]
        whole = first.group is None or len(rows) == study.points[first.point].devices
        status = joint_status(row.status for row in rows) if whole else "interrupted"
        schedule.restore((first.point, first.repeat), status, max(row.wall_s for row in rows))
