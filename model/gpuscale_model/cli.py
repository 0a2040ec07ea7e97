"""`gpuscale-model`: arguments in, exit code out."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gpuscale_model import backends
from gpuscale_model.settings import Augment, DeviceKind, Dtype, Framework, InputError, Settings, Workload

app = typer.Typer(
    help="The built-in workloads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Data = Annotated[Path | None, Option(help="Folder of images.", show_default="generated images")]


@app.command()
def prepare(
    workload: Workload,
    data: Data = None,
    backend: Annotated[Framework | None, Option(help="Also check that this framework is installed.")] = None,
    # The harness passes on a study's options unread; here they are checked before its first launch.
    augment: Annotated[Augment, Option(hidden=True)] = Settings.augment,
    dtype: Annotated[Dtype, Option(hidden=True)] = Settings.dtype,
    passes: Annotated[int, Option(hidden=True, min=1)] = Settings.passes,
    cache: Annotated[bool, Option(help="Decode the images into the cache, or only count them.")] = True,
    as_json: Annotated[bool, Option("--json", help="Print the description as JSON.")] = False,
) -> None:
    """Describe a workload's data and build its image cache."""
    from gpuscale_model.flood.data import find_photos, split

    if backend:
        backends.require(backend)
    photos = find_photos(data, unlabelled=workload is Workload.SEMI)
    if cache:
        photos.cache()
    facts = {
        "name": "generated scenes" if photos.generated else photos.root.resolve().name,
        "generated": photos.generated,
        "fingerprint": photos.fingerprint(),
        "images": len(photos.files),
        "samples": len(split(photos.labels, fraction=1, seed=0).train),
    }
    sentence = "{name}: {images} images, of which {samples} labelled ones train (fingerprint {fingerprint})"
    print(json.dumps(facts) if as_json else sentence.format_map(facts))


@app.command()
def train(
    workload: Workload,
    data: Data = None,
    out: Annotated[Path | None, Option(help="Save the model in this new folder.")] = None,
    backend: Annotated[Framework, Option(help="The framework under Keras.")] = Settings.backend,
    device_kind: Annotated[
        DeviceKind | None, Option(envvar="GPUSCALE_DEVICE_KIND", show_default="GPUs, if there are any")
    ] = None,
    devices: Annotated[int, Option(min=1, help="Replicas, each on a GPU or a core.")] = Settings.devices,
    batch: Annotated[int, Option(min=1, help="Labelled images in a step, over all devices.")] = Settings.batch,
    fraction: Annotated[float, Option(help="Share of the data to use.")] = Settings.fraction,
    epochs: Annotated[int, Option(min=1)] = Settings.epochs,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = Settings.seed,
    augment: Annotated[Augment, Option(help="Rotation, translation, reflection and noise.")] = Settings.augment,
    dtype: Annotated[Dtype, Option(help="mixed computes in bfloat16.")] = Settings.dtype,
    passes: Annotated[int, Option(min=1, help="Passes over the data in one epoch.")] = Settings.passes,
    profile: Annotated[
        Path | None, Option(envvar="GPUSCALE_PROFILE", help="Trace one more epoch for TensorBoard, into here.")
    ] = None,
) -> None:
    """Train a workload, data-parallel over the devices."""
    from gpuscale_model import saved
    from gpuscale_model.flood.data import find_photos, split

    settings = Settings(workload, backend, device_kind, devices, batch, fraction, epochs, seed, augment, dtype, passes)
    photos = find_photos(data, unlabelled=workload is Workload.SEMI)
    parts = split(photos.labels, fraction=fraction, seed=seed)
    if len(parts.train) < batch:
        raise InputError(
            f"--fraction {fraction:g} leaves {len(parts.train)} labelled images, less than one batch of {batch}. "
            "Use a larger fraction or a smaller batch."
        )
    if out:
        saved.claim(out)
    images = photos.cache()
    engine = backends.start(settings)

    from gpuscale_model.flood.task import FloodTask
    from gpuscale_model.loop import Trainer

    source = "generated" if photos.generated else "labelled"
    print(f"{workload}: {len(parts.train)} {source} images, {devices} x {engine.kind.upper()}, {backend}")
    trainer = Trainer(FloodTask(settings, photos.labels, parts), images, engine)
    for number, scores in enumerate(trainer.epochs(), 1):
        print(f"Epoch {number}/{epochs}", *(f"{name} {x:.4f}" for name, x in scores.items()), sep="  ", flush=True)
    if out:
        saved.save(out, trainer.network, settings, photos, parts)
        print(f"Saved in {out}")
    if profile:
        with engine.trace(profile):
            trainer.train_epoch(epochs)


def main() -> None:
    try:
        app(prog_name="gpuscale-model")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        print(f'Error: {error}. In the gpuscale folder: pip install ".[tensorflow]"', file=sys.stderr)
        sys.exit(2)
