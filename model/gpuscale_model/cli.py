"""`gpuscale-model`: arguments in, one call, exit code out. Imports wait for their command."""

import dataclasses
import json
import sys
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gpuscale_model.recipes import choose
from gpuscale_model.settings import (
    Augment,
    DeviceKind,
    Dtype,
    Framework,
    InputError,
    Network,
    Recipe,
    Settings,
    Workload,
    install,
)

app = typer.Typer(
    help="The built-in workloads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_OWN = "the network's"
Data = Annotated[Path | None, Option(help="Folder of images.", show_default="generated images")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Model = Annotated[Path, Argument(metavar="MODEL_DIR")]
Backend = Annotated[Framework | None, Option(help="The framework under Keras.", show_default="tensorflow")]
Runner = Annotated[
    Framework | None, Option(help="The framework under Keras.", show_default="the model's, if installed")
]
Net = Annotated[Network | None, Option(help="The network.", show_default="paper; for roads, unet")]
Method = Annotated[Recipe | None, Option(help="paper keeps the settings of the paper or the post.")]
Weights = Annotated[str | None, Option(help="For resnet18: a name on Hugging Face, or a folder.")]
Width = Annotated[int | None, Option(min=1, max=256, help="Channels of the U-Net's first level.", show_default="32")]
Views = Annotated[Augment | None, Option(help="Random changes to the images.", show_default="full")]
Precision = Annotated[Dtype | None, Option(help="mixed computes in bfloat16.", show_default="float32")]
Passes = Annotated[
    int | None, Option(min=1, help="Passes over the data in an epoch.", show_default="more if it is small")
]
Devices = Annotated[int | None, Option(min=1, help="Replicas, each on a GPU or a core.", show_default="1")]
Size = Annotated[int | None, Option(min=1, help="Labelled images in a step, over all devices.", show_default=_OWN)]
Rate = Annotated[float | None, Option(min=0, max=1, help="Adam's highest rate.", show_default=_OWN)]
Epochs = Annotated[int | None, Option(min=1, show_default=_OWN)]
Labels = Annotated[int | None, Option(min=2, help="Keep only this many labels; the rest count as unlabelled.")]
Seed = Annotated[int | None, Option(min=0, max=2**32 - 1, show_default="0")]
Threshold = Annotated[float | None, Option(min=0, max=1, show_default="0.5; for the road post's recipe, 0.3")]


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that are settings."""
    return {field.name: values[field.name] for field in dataclasses.fields(Settings) if field.name in values}


@app.command()
def prepare(
    workload: Workload,
    data: Data = None,
    backend: Annotated[Framework | None, Option(help="Also check that this framework is installed.")] = None,
    network: Net = None,
    recipe: Method = None,
    weights: Weights = None,
    # The harness passes on a study's options unread; here they are checked before its first launch.
    width: Width = None,
    augment: Views = None,
    dtype: Precision = None,
    passes: Passes = None,
    cache: Annotated[bool, Option(help="Decode the images into the cache, or only count them.")] = True,
    as_json: Json = False,
) -> None:
    """Describe a workload's data, build its image cache, and fetch any pretrained weights."""
    settings = choose(**_given(locals()))

    from gpuscale_model import backends, pretrained, workloads

    if backend:
        backends.require(backend)
    found = workloads.find_data(workload, data)
    split = found.split(settings)
    workloads.check_split(dataclasses.replace(settings, passes=settings.batch), found, split)
    pretrained.locate(settings)
    if cache:
        found.cache(settings)
    facts = {
        "name": "generated scenes" if found.generated else found.root.resolve().name,
        "generated": found.generated,
        "fingerprint": found.fingerprint(),
        "images": len(found.files),
        "samples": len(split.train),
    }
    sentence = "{name}: {images} images, of which {samples} labelled ones train (fingerprint {fingerprint})"
    print(json.dumps(facts) if as_json else sentence.format_map(facts))


@app.command()
def train(
    workload: Workload,
    data: Data = None,
    out: Annotated[
        Path | None, Option(help="A new folder for the model.", show_default="models/NAME-DATE-TIME")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last epoch in --out.")] = False,
    save: Annotated[bool, Option(help="--no-save only trains, as a scaling study does.")] = True,
    network: Net = None,
    recipe: Method = None,
    weights: Weights = None,
    width: Width = None,
    holdout: Annotated[float | None, Option(help="Share to report on; 0 trains on all.", show_default="0.2")] = None,
    labels: Labels = None,
    max_blank: Annotated[
        float | None, Option(min=0, max=1, help="Drop road scenes with a larger share of blank.", show_default="0.5")
    ] = None,
    fraction: Annotated[float | None, Option(help="Share of the data to use.", show_default="1")] = None,
    epochs: Epochs = None,
    passes: Passes = None,
    batch: Size = None,
    rate: Rate = None,
    seed: Seed = None,
    augment: Views = None,
    backend: Backend = None,
    devices: Devices = None,
    device_kind: Annotated[
        DeviceKind | None, Option(envvar="GPUSCALE_DEVICE_KIND", show_default="GPUs, if there are any")
    ] = None,
    dtype: Precision = None,
    profile: Annotated[
        Path | None, Option(envvar="GPUSCALE_PROFILE", help="Trace one more epoch for TensorBoard, into here.")
    ] = None,
) -> None:
    """Train a workload, data-parallel over the devices, and save the model."""
    given = _given(locals())
    if (out and not save) or (resume and not out):
        raise InputError("--resume needs the model's folder as --out, and --no-save takes none.")

    from gpuscale_model import training, workloads

    found = workloads.find_data(workload, data)
    settings = training.resumed_settings(out, found, given) if out and resume else choose(**given)
    folder = out or Path("models", f"{workload}-{datetime.now():%Y%m%d-%H%M%S}") if save else None
    training.train(settings, found, folder, resume=resume, profile=profile)


@app.command()
def cross_validate(
    workload: Workload,
    data: Data = None,
    folds: Annotated[int, Option(min=2)] = 5,
    consecutive: Annotated[bool, Option("--consecutive", help="Fold by file name: neighbours overlap.")] = False,
    network: Net = None,
    recipe: Method = None,
    weights: Weights = None,
    labels: Labels = None,
    epochs: Epochs = None,
    passes: Passes = None,
    batch: Size = None,
    rate: Rate = None,
    seed: Seed = None,
    backend: Backend = None,
    devices: Devices = None,
    as_json: Json = False,
) -> None:
    """Score a flood classifier on every labelled image, each time training without it."""
    settings = choose(**_given(locals()))
    if workload is Workload.ROADS:
        raise InputError("cross-validate is for the flood classifiers. For roads, use train and evaluate.")

    from gpuscale_model import scores
    from gpuscale_model.flood import folds as crossing
    from gpuscale_model.flood.data import find_photos

    photos = find_photos(data, unlabelled=workload is Workload.SEMI)
    scores.show(crossing.cross_validate(settings, photos, folds, consecutive=consecutive), as_json=as_json)


@app.command()
def evaluate(
    model: Model, data: Data = None, threshold: Threshold = None, backend: Runner = None, as_json: Json = False
) -> None:
    """Score a model on the labelled images that it did not train on."""
    from gpuscale_model import scores

    module, threshold = _user_of(model, threshold)
    scores.show(module.evaluate(model, data, backend, threshold), as_json=as_json)


@app.command()
def predict(
    model: Model,
    paths: Annotated[list[Path], Argument(metavar="IMAGES_OR_FOLDERS...")],
    out: Annotated[Path, Option(help="A folder; for floods, or a .csv file. Nothing is overwritten.")],
    threshold: Threshold = None,
    backend: Runner = None,
) -> None:
    """Classify photographs, or draw the roads of scenes."""
    module, threshold = _user_of(model, threshold)
    module.predict(model, paths, out, backend, threshold)


def _user_of(model: Path, threshold: float | None) -> tuple[ModuleType, float]:
    from gpuscale_model import saved
    from gpuscale_model.flood import apply as flood
    from gpuscale_model.roads import apply as roads

    description = saved.finished(model)
    if description.generated:
        print(f"{model} was trained on generated images, and knows nothing of real ones.", file=sys.stderr)
    settings = description.settings
    return (
        roads if settings.workload is Workload.ROADS else flood,
        settings.threshold if threshold is None else threshold,
    )


def main() -> None:
    try:
        app(prog_name="gpuscale-model")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        print(f"Error: {error}. {install('tensorflow')}", file=sys.stderr)
        sys.exit(2)
