"""From a request to the points of a study. An impossible plan is refused here, before any launch."""

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import TypeVar

from gpuscale.errors import InputError
from gpuscale.plan.options import BUILT_IN_OPTIONS, Request, SweepOptions
from gpuscale.plan.study import Control, Data, Job, Point, Pool, Study, Sweep, device_noun, devices_phrase

BUILT_IN = "gpuscale-model"
DEFAULT_CORES = 4
DEVICE_BATCH = 8
MAX_RUNS = 100_000
T = TypeVar("T")


def prepare_arguments(sweep: SweepOptions) -> tuple[str, ...]:
    """What `gpuscale-model` needs to find and check a built-in workload; nothing for a command."""
    if sweep.command:
        return ()
    values = {key: getattr(sweep, key) for key in BUILT_IN_OPTIONS}
    return sweep.workload[0], *(f"--{key}={value}" for key, value in values.items() if value is not None)


def make_job(sweep: SweepOptions, data: Data | None = None, script: str = "") -> Job:
    """`script` is the text of the files that the command names, which may read GPUSCALE_ variables."""
    prepare = prepare_arguments(sweep)
    filled = (f"--{key}={{{key}}}" for key in ("devices", "batch", "fraction", "epochs", "seed"))
    command = sweep.command or (BUILT_IN, "train", *prepare, *filled, "--no-save")

    def takes(*keys: str) -> bool:
        text = " ".join(command)
        return any(f"{{{key}}}" in text or f"GPUSCALE_{key.upper()}" in text + script for key in keys)

    explain = sweep.explain and sweep.kind == "strong"
    needs = {
        "fraction": explain or sweep.kind != "strong" or sweep.fraction != 1,
        "batch": explain or sweep.batch is not None,
    }
    takes_batch = takes("batch", "device_batch")
    for key, taken in {"fraction": takes("fraction"), "batch": takes_batch}.items():
        if needs[key] and not taken:
            raise InputError(
                f"This study sets the {key}, and the command has no way to receive it. Put {{{key}}} among its "
                f"arguments or, if it reads the variable, start it with: env GPUSCALE_{key.upper()}={{{key}}}"
            )
    return Job(
        name=sweep.name or (_name(command) if sweep.command else sweep.workload[0]),
        command=command,
        prepare=prepare,
        backend=None if sweep.command else sweep.backend,
        data=data,
        takes_batch=takes_batch,
        epochs=sweep.epochs,
        warmup=sweep.warmup,
        seed=sweep.seed,
        repeats=sweep.repeats,
        timeout_s=sweep.timeout,
        epoch_pattern=sweep.epoch_pattern,
    )


def plan(request: Request, sweep_jobs: Sequence[Job], pool: Pool) -> Study:
    """`sweep_jobs` has the job of each of the request's sweeps."""
    jobs: dict[Job, int] = {}
    points: dict[Point, int] = {}
    sweeps: list[Sweep] = []
    pairs = list(zip(request.sweeps, sweep_jobs, strict=True))
    for options, job in pairs:
        if any((sweep.name, sweep.kind) == (job.name, options.kind) for sweep in sweeps):
            raise InputError(f"Two {options.kind} sweeps are both called {job.name}. Give one of them a name.")
        # One default for all of a job's sweeps, so that they can share a point.
        batch = options.batch or _default_batch([other for other, its in pairs if its == job], job, pool)
        own = _points(options, _position(jobs, job), batch, pool)
        _check_batches(options, job, own, pool)
        ids = tuple(_position(points, point) for point in own)
        controls = [
            Control(point=points[point], solo=_position(points, solo), side_by_side=_position(points, together))
            for point, solo, together in _controls(options, own)
        ]
        if options.profile and not options.command:
            _position(points, own[-1].model_copy(update={"role": "profile"}))
        sweeps.append(Sweep(name=job.name, kind=options.kind, points=ids, controls=tuple(controls)))
    if (runs := sum(list(jobs)[point.job].repeats for point in points)) > MAX_RUNS:
        raise InputError(f"This plan has {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer --repeats or points.")
    wishes, most = request.options, max(point.devices for point in points)
    nodes = pool.nodes_for(most)
    return Study(
        title=request.title,
        words=request.words,
        pool=Pool(kind=pool.kind, devices=pool.devices[: most if nodes == 1 else nodes * pool.per_node]),
        numeric_ids=wishes.numeric_ids,
        precision=wishes.precision,
        budget_s=wishes.budget if wishes.precision else None,
        forecast=wishes.forecast or (),
        price=wishes.price,
        jobs=tuple(jobs),
        points=tuple(points),
        sweeps=tuple(sweeps),
    )


def _position(seen: dict[T, int], item: T) -> int:
    return seen.setdefault(item, len(seen))


def _name(command: Sequence[str]) -> str:
    scripts = [word for word in command if word.endswith((".py", ".sh")) and not word.startswith("-")]
    modules = [command[i + 1] for i, word in enumerate(command[:-1]) if word == "-m"]
    return PurePath((*scripts, *modules, command[0])[0]).name


def _counts(options: SweepOptions, pool: Pool) -> tuple[int, ...]:
    size = len(pool.devices)
    if options.counts is None:
        size = size if pool.kind == "gpu" else min(size, DEFAULT_CORES)
        counts = {2**power for power in range(size.bit_length())} | {size}
        return tuple(sorted(count for count in counts if count % pool.nodes_for(count) == 0))
    if options.counts[-1] > size:
        possible = ",".join(str(count) for count in options.counts if count <= size) or size
        raise InputError(
            f"--counts asks for {options.counts[-1]} {device_noun(pool.kind)}, and there "
            f"{'is' if size == 1 else 'are'} {size}. Use --counts {possible}."
        )
    for count in options.counts:
        if spare := count % (nodes := pool.nodes_for(count)):
            raise InputError(
                f"{devices_phrase(pool.kind, count)} do not divide among the {nodes} nodes that they need. "
                f"In --counts, use {count - spare + nodes}."
            )
    return options.counts


def _points(options: SweepOptions, job: int, batch: int, pool: Pool) -> list[Point]:
    counts = _counts(options, pool)
    most = counts[-1]
    if options.kind == "size":
        return [Point(job=job, devices=most, fraction=fraction, batch=batch) for fraction in options.fractions]
    baseline = options.cpu_baseline
    if baseline is None:
        baseline = pool.kind == "gpu" and not options.command
    points = []
    for count in (0,) * baseline + counts:
        share = max(count, 1) if options.kind == "weak" else most
        fraction = options.fraction * (share / most)
        points.append(Point(job=job, devices=count, fraction=fraction, batch=batch * share // most))
    return points


def _controls(options: SweepOptions, points: Sequence[Point]) -> list[tuple[Point, Point, Point]]:
    if not options.explain or options.kind != "strong":
        return []
    if options.repeats < 2:
        raise InputError("--explain finds the slowest device on some launches and times it on others. Use --repeats 2.")
    if points[-1].devices < 2 or all(point.devices != 1 for point in points):
        raise InputError("--explain compares one device with several. It needs at least --counts 1,2.")
    controls = []
    for point in points:
        if point.devices > 1 and point.batch:
            share = {"fraction": point.fraction / point.devices, "batch": point.batch // point.devices}
            solo = point.model_copy(update=share | {"role": "solo", "devices": 1})
            controls.append((point, solo, point.model_copy(update=share | {"role": "side-by-side"})))
    return controls


def _samples(job: Job, fraction: float) -> float:
    return math.floor(job.data.samples * fraction + 1e-9) if job.data else math.inf


def _default_batch(sweeps: Sequence[SweepOptions], job: Job, pool: Pool) -> int:
    counts = [count for sweep in sweeps for count in _counts(sweep, pool)]
    room = min(_samples(job, sweep.fractions[0] if sweep.kind == "size" else sweep.fraction) for sweep in sweeps)
    step = math.lcm(*counts)
    return max(1, int(min(DEVICE_BATCH * max(counts), room)) // step) * step


def _check_batches(options: SweepOptions, job: Job, points: Sequence[Point], pool: Pool) -> None:
    counts = [max(1, point.devices) for point in points]
    step = math.lcm(*counts) if options.kind == "strong" else max(counts)
    if options.batch and (spare := options.batch % step):
        among = next(count for count in reversed(counts) if options.batch % count)
        choices = [str(batch) for batch in (options.batch - spare, options.batch - spare + step) if batch]
        raise InputError(
            f"--batch {options.batch} does not divide among {devices_phrase(pool.kind, among)}. "
            f"Use {' or '.join(choices)}."
        )
    for point in points:
        if point.batch and (samples := _samples(job, point.fraction)) < point.batch:
            raise InputError(
                f"A fraction of {point.fraction:g} leaves {job.name} {samples} samples, less than one batch of "
                f"{point.batch}. Use a larger fraction, more data, or a smaller --batch on fewer devices."
            )
