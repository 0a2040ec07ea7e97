"""Starts and resumes studies: plan, measure, results, in that order."""

import shlex
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from gpuscale.errors import InputError, StudyError
from gpuscale.measure import machine
from gpuscale.measure.jobs import build_caches, describe_data, find_jobs
from gpuscale.measure.launch import launches
from gpuscale.measure.local import Local
from gpuscale.measure.privacy import reveal
from gpuscale.measure.records import RunRow
from gpuscale.measure.run import Launcher
from gpuscale.measure.scheduler import joint_status, measure
from gpuscale.measure.slurm import Slurm
from gpuscale.plan.options import Request
from gpuscale.plan.planner import plan
from gpuscale.plan.rounds import Schedule
from gpuscale.plan.study import Study, devices_phrase
from gpuscale.results import writer
from gpuscale.results.format import read_study
from gpuscale.results.places import create, destination, locate


def start(request: Request) -> int:
    launcher = _launcher(request.options.slurm)
    pool, problems = launcher.offer(request.options.gpus)
    folder, plots = destination(request.title, request.options.out, request.options.plots)
    study = plan(request, find_jobs(request.sweeps), pool)
    if request.options.dry_run:
        _print_plan(study, launcher)
        return 0
    build_caches(study.jobs, Path())
    facts = {"machine": launcher.machine(), "environment": machine.environment()}
    create(folder, plots, study.model_copy(update=facts))
    cause = f" (no GPU: {problems})" if pool.kind == "cpu" else ""
    greeting = f"Measuring on {devices_phrase(pool.kind, len(study.pool.devices))}{cause}, into {folder}"
    return _measure(folder, read_study(folder), launcher, greeting)


def resume(folder: Path) -> int:
    study = read_study(folder)
    if study.imported:
        raise InputError(f"{folder} was imported, so there is nothing to run. Use: gpuscale report {folder}")
    launcher = _launcher(study.pool.on_slurm)
    study = study.model_copy(update={"pool": launcher.adopt(study.pool, numbered=study.numeric_ids)})
    _refuse_other_conditions(study, launcher.machine())
    if not (directory := locate(folder, study.directory)).is_dir():
        raise InputError(f"The study's commands ran in {directory}, which is gone. Restore it, or start a new study.")
    for job in study.jobs:
        list(map(reveal, job.command))
        if job.data and describe_data(job.prepare, directory).fingerprint != job.data.fingerprint:
            raise InputError(f"The data of {job.name} has changed since the study began. Start a new study.")
    build_caches(study.jobs, directory)
    return _measure(folder, study, launcher, f"Resuming {folder}")


def _launcher(slurm: bool) -> Launcher:
    return Slurm() if slurm else Local()


def _print_plan(study: Study, launcher: Launcher) -> None:
    for number, point in enumerate(study.points):
        print(f"# {study.describe(number)}, batch {point.batch}: {study.repeats(number)} launches")
        for launch in launches(study, (number, 0), Path(), None):
            print(shlex.join(launcher.command(launch)))


def _refuse_other_conditions(study: Study, now: dict[str, str]) -> None:
    for key in ("cpu", "cpu threads"):
        if now.get(key) != study.machine[key]:
            raise machine.other_hardware(f"{key} {study.machine[key]}")
    then = study.environment | {"the driver": study.machine.get("driver")}
    now = machine.environment() | {"the driver": now.get("driver", "")}
    for name in sorted((then.keys() | now.keys()) - {"CUDA_VISIBLE_DEVICES"}):
        if (then.get(name) or "") != now.get(name, ""):
            raise InputError(
                f"{name} was {then.get(name) or 'unset'} when the study began, and is {now.get(name) or 'unset'} now. "
                "That can change the times. Set it back, or start a new study."
            )


def _measure(folder: Path, study: Study, launcher: Launcher, greeting: str) -> int:
    # These load pandas and matplotlib, which bad input should not have to wait for.
    from gpuscale.analysis.study import analyse
    from gpuscale.report.progress import Progress
    from gpuscale.report.terminal import Console
    from gpuscale.reports import publish
    from gpuscale.results.reader import log_tail, read_results, read_rows

    console = Console(stderr=True)
    again = f"To go on: gpuscale resume {shlex.quote(str(folder))}"
    with writer.appending(folder) as sink:
        schedule = Schedule(study, lambda: analyse(read_results(folder)).imprecise())
        _restore(schedule, study, read_rows(folder, RunRow))
        console.print(greeting)
        try:
            with closing(Progress(study, schedule, lambda run: log_tail(folder, run))) as progress:
                signal = measure(study, schedule, locate(folder, study.directory), launcher, sink, progress)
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
