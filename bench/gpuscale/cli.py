"""`gpuscale`: arguments in, one call, exit code out.

Options arrive as text and are checked in `plan.options`, like an experiment file's. Imports wait for their
command, so that --help answers at once.
"""

import io
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Context, Exit

from gpuscale.errors import NEEDS_LINUX, InputError, StudyError

app = typer.Typer(
    help="How a training job scales, whether to trust that, and where the missing speed-up went.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _text(metavar: str, explanation: str, *, hidden: bool = False) -> Any:
    return typer.Option(metavar=metavar, help=explanation, hidden=hidden)


Text = str | None
Flag = bool | None
Folder = Annotated[Path, Argument(metavar="DIR")]
Forecast = Annotated[Text, _text("8,16", "Device counts to predict.")]
Price = Annotated[Text, _text("2.50", "Cost of a device-hour.")]
Out = Annotated[Text, _text("DIR", "Results folder, never overwritten. Default: results/NAME-DATE-TIME.")]
Plots = Annotated[Text, _text("DIR", "Figures folder. Default: plots/NAME-DATE-TIME, or plots in --out.")]


def _given(context: Context, *arguments: str) -> dict[str, Any]:
    return {key: value for key, value in context.params.items() if value not in (None, (), []) and key not in arguments}


def _require_linux() -> None:
    """Before the imports: what measures cannot even be loaded on Windows."""
    if not hasattr(os, "sched_getaffinity"):
        raise InputError(NEEDS_LINUX)


def _add_study_command(title: Literal["strong", "weak", "run"], summary: str) -> None:
    @app.command(title, help=summary)
    def study(
        context: Context,
        command: Annotated[
            list[str] | None, Argument(metavar="EXPERIMENT.toml" if title == "run" else "[-- COMMAND...]")
        ] = None,
        gpus: Annotated[
            Text, _text('"0 1"', "The pool, by number or UUID. Default: all; with none, CPU cores.")
        ] = None,
        counts: Annotated[Text, _text("1,2,4", "Device counts. Default: powers of two, and the pool's size.")] = None,
        cpu_baseline: Annotated[
            Flag, typer.Option(help="Add the 0-GPU point. Default: for built-in workloads.")
        ] = None,
        fractions: Annotated[Text, _text("0.25,0.5,0.75,1", "Of the size sweep.", hidden=title == "strong")] = None,
        fraction: Annotated[Text, _text("1", "Share of the data to use.", hidden=title == "weak")] = None,
        batch: Annotated[Text, _text("N", "Global batch at the largest count. Default: 8 a device.")] = None,
        name: Annotated[Text, _text("TEXT", "What the report calls the job. Default: the script's name.")] = None,
        workload: Annotated[Text, _text("NAME", "flood-supervised and flood-semi (the default), or roads.")] = None,
        data: Annotated[Text, _text("DIR", "Their images. Default: generated ones.")] = None,
        backend: Annotated[Text, _text("tensorflow|jax", "Their framework.")] = None,
        network: Annotated[Text, _text("NAME", "Their network: paper, simple or resnet18; unet for roads.")] = None,
        weights: Annotated[Text, _text("NAME|DIR", "ImageNet weights for resnet18.")] = None,
        width: Annotated[Text, _text("32", "Channels of the U-Net's first level.")] = None,
        recipe: Annotated[Text, _text("default|paper", "Their training settings.")] = None,
        augment: Annotated[Text, _text("full|none", "Their augmentation.")] = None,
        dtype: Annotated[Text, _text("float32|mixed", "Their precision.")] = None,
        passes: Annotated[Text, _text("1", "Their passes over the data in an epoch; more suit a fast GPU.")] = None,
        epochs: Annotated[Text, _text("5", "Timed epochs of a launch.")] = None,
        warmup: Annotated[Text, _text("1", "Untimed epochs before them. {epochs} is the sum.")] = None,
        seed: Annotated[Text, _text("0", "For {seed} and the order of launches.")] = None,
        repeats: Annotated[Text, _text("3", "Launches of each point.")] = None,
        precision: Annotated[Text, _text("2%", "Launch on until every ratio is this precise.")] = None,
        budget: Annotated[Text, _text("30m", "The machine time after which --precision gives up.")] = None,
        timeout: Annotated[Text, _text("10m", "The silence after which a run counts as hung.")] = None,
        epoch_pattern: Annotated[Text, _text("REGEX", "Finds the epoch's number in the output, as its group.")] = None,
        numeric_ids: Annotated[Flag, typer.Option("--numeric-ids", help="Give the trainer numbers, not UUIDs.")] = None,
        explain: Annotated[
            Flag,
            typer.Option("--explain", help="Find where the speed-up went, by control runs.", hidden=title == "weak"),
        ] = None,
        profile: Annotated[Flag, typer.Option("--profile", help="Trace a built-in workload for TensorBoard.")] = None,
        slurm: Annotated[Flag, typer.Option("--slurm", help="Use the nodes of this Slurm allocation.")] = None,
        dry_run: Annotated[
            Flag, typer.Option("--dry-run", help="Print the plan and its commands; run nothing.")
        ] = None,
        forecast: Forecast = None,
        price: Price = None,
        out: Out = None,
        plots: Plots = None,
    ) -> None:
        _require_linux()
        from gpuscale import studies
        from gpuscale.plan import options

        if title != "run":
            raise Exit(studies.start(options.from_command_line(title, _given(context))))
        if not command or len(command) != 1:
            raise InputError("Name one experiment file, as in: gpuscale run experiments/paper.toml")
        raise Exit(studies.start(options.from_experiment(Path(command[0]), _given(context, "command"))))


_FILLED = (
    "\n\nIn COMMAND, {devices}, {batch}, {device_batch}, {fraction}, {epochs} and {seed} are filled in; "
    "and for several nodes {nodes}, {node_devices}, {rank}, {address} and {port}."
)
_add_study_command("strong", f"The same work on more devices. With no COMMAND: the flood trainers.{_FILLED}")
_add_study_command("weak", f"More data on more devices, and more data on the same devices.{_FILLED}")
_add_study_command("run", "The sweeps of an experiment file, as one study. Options override the file's.")


@app.command()
def resume(folder: Folder) -> None:
    """Run the launches that a study still lacks."""
    _require_linux()
    from gpuscale import studies

    raise Exit(studies.resume(folder))


@app.command()
def report(
    context: Context, folder: Folder, forecast: Forecast = None, price: Price = None, plots: Plots = None
) -> None:
    """Analysis, figures and reports again, from the raw files."""
    from gpuscale import reports

    raise Exit(reports.publish(folder, _given(context, "folder")))


@app.command()
def compare(
    base: Path, new: Path, threshold: Annotated[str, _text("5%", "The loss that is still accepted.")] = "5%"
) -> None:
    """Show what changed, and exit 1 if NEW is worse than BASE."""
    from gpuscale import reports

    raise Exit(reports.compare_studies(base, new, {"threshold": threshold}))


@app.command("import")
def import_(
    context: Context,
    table: Path,
    scaling: Annotated[Text, _text("strong|weak", "For rows that name no sweep.")] = None,
    device_kind: Annotated[Text, _text("gpu|cpu", "What the devices were. Default: gpu.")] = None,
    forecast: Forecast = None,
    price: Price = None,
    out: Out = None,
    plots: Plots = None,
) -> None:
    """Analyse a CSV table of devices and epoch_s or samples_per_s."""
    from gpuscale import reports

    raise Exit(reports.import_table(table, _given(context, "table")))


@app.command()
def devices() -> None:
    """What this machine offers, and what is wrong with it."""
    from gpuscale.measure.devices import inventory
    from gpuscale.report.offer import describe_offer
    from gpuscale.report.terminal import show

    show(describe_offer(inventory()))


@app.command()
def check(
    context: Context,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]")] = None,
    gpus: Annotated[Text, _text('"0 1"', "The GPUs to check; the first two are used.")] = None,
    backend: Annotated[Text, _text("tensorflow|jax", "Default: the first that is installed.")] = None,
    data: Annotated[Text, _text("DIR", "FloodNet images. Default: generated ones.")] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long to watch the sampler.")] = 40,
    out: Out = None,
) -> None:
    """Check the GPU measurements on this machine, with the built-in trainer or COMMAND."""
    _require_linux()
    from gpuscale.check.command import check

    raise Exit(check(_given(context, "seconds"), seconds))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # For a terminal that has no "×".
    try:
        app(prog_name="gpuscale")
    except (InputError, StudyError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
