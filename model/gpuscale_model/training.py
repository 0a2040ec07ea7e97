"""`gpuscale-model train`: from settings to a saved model."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import Progress

from gpuscale_model import backends, pretrained, saved, workloads
from gpuscale_model.data import Dataset
from gpuscale_model.files import make_folder, refuse_existing
from gpuscale_model.settings import DeviceKind, InputError, Settings

if TYPE_CHECKING:
    from gpuscale_model.loop import Trainer

_MAY_CHANGE = {"backend", "device_kind", "devices"}  # The model is the same with any of these.


def resumed_settings(folder: Path, data: Dataset, given: Mapping[str, Any]) -> Settings:
    description = saved.read_description(folder)
    if (folder / saved.WEIGHTS).exists():
        raise InputError(f"{folder} has finished training, so there is nothing to resume.")
    given = {name: value for name, value in given.items() if value is not None}
    for name in sorted(given.keys() - _MAY_CHANGE):
        if (then := getattr(description.settings, name)) != given[name]:
            raise InputError(f"{folder} began with {name} {then}, not {given[name]}. Use that, or another --out.")
    if data.fingerprint() != description.fingerprint:
        raise InputError(f"{folder} began on other data. Give the same --data again.")
    return dataclasses.replace(description.settings, **{name: given[name] for name in given.keys() & _MAY_CHANGE})


def train(settings: Settings, data: Dataset, out: Path | None, *, resume: bool, profile: Path | None) -> None:
    """With no `out`, nothing is saved and nothing but the epochs takes time."""
    split = data.split(settings)
    workloads.check_split(settings, data, split)
    state, history = saved.read_checkpoint(out) if out and resume else ([], [])
    if backends.Worker.from_environment().rank:
        out = None  # All workers have the same weights, and the first saves them.
    if out and not resume:
        refuse_existing(out)
    imagenet = None if state else pretrained.locate(settings)
    images = data.cache(settings)
    backend = backends.start(settings)
    task = workloads.make_task(settings, data, split, images)
    if out and not resume:
        make_folder(out)
        saved.describe(out, settings, data, split)

    from gpuscale_model.loop import Trainer

    title = f"{settings.workload}, {settings.network} network, {len(split.train)} "
    title += "generated images" if data.generated else "labelled images"
    print(f"{title}, {settings.devices} x {backend.kind.upper()}, {settings.backend}")
    trainer = Trainer(task, backend, imagenet)
    if state:
        trainer.restore(state)
    if backend.kind is DeviceKind.CPU:
        trainer.rehearse()
    _run_epochs(trainer, history, out, title)
    print(f"Weights {trainer.digest()}" + (f", saved in {out}" if out else ""))
    if profile:
        with backend.trace(profile):
            trainer.train_epoch(settings.epochs)


def _run_epochs(trainer: "Trainer", history: saved.History, out: Path | None, title: str) -> None:
    task, epochs = trainer.task, trainer.task.settings.epochs
    steps = task.epoch_size // task.settings.batch
    bar = Progress(transient=True, refresh_per_second=2)
    advance = functools.partial(bar.advance, bar.add_task("Training", True, epochs * steps, len(history) * steps))

    def counted(batches: Iterable[backends.Batch]) -> Iterator[backends.Batch]:
        for batch in batches:
            yield batch
            advance()

    with ExitStack() as stack:
        if out:
            from gpuscale_model.journal import Journal

            journal = Journal(out, title, history)
            if bar.console.is_terminal:
                stack.enter_context(bar)
        for epoch in range(len(history), epochs):
            scores = {"loss": trainer.train_epoch(epoch, counted)}
            if len(logits := trainer.validate()):
                scores |= task.score(logits)
            if out:
                journal.add(scores, trainer.gradients(), task.pictures(logits) if len(logits) else {})
                saved.write_checkpoint(out, trainer.state(), journal.history)
            print(f"Epoch {epoch + 1}/{epochs}", *(f"{n} {x:.4f}" for n, x in scores.items()), sep="  ", flush=True)
    if out:
        journal.close()
        saved.finish(out, trainer.network)
