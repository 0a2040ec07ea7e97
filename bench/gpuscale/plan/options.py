"""What the user asked for, from the command line or an experiment file."""

import difflib
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gpuscale.errors import InputError

Kind = Literal["strong", "weak", "size"]
DEFAULT_WORKLOADS = ("flood-supervised", "flood-semi")
BUILT_IN_OPTIONS = ("data", "backend", "network", "weights", "width", "recipe", "augment", "dtype", "passes")
_NOT_FOR = {"strong": {"fractions"}, "weak": {"fractions", "explain"}, "size": {"fraction", "explain", "cpu_baseline"}}


def _items(value: object) -> object:
    if isinstance(value, int | float | str):
        return str(value).replace(",", " ").split()
    return value


def _percentage(value: object) -> object:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


def _fraction(value: float) -> float:
    if not 0 < value <= 1:
        raise ValueError(f"{value:g} is outside (0, 1]. Write a quarter as 0.25 or 25%")
    return value


def _tolerance(value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError("it must be below 100%, and not negative. Write five per cent as 5% or 0.05")
    return value


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([smh]?)(?:(?<=m)in)?\s*", value.lower())):
        raise ValueError("it is not a duration. Write it as 90, 90s, 10m or 2h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


def _pattern(value: str) -> str:
    try:
        groups = re.compile(value.encode()).groups
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from error
    if groups != 1:
        raise ValueError(r"it needs one group, round the epoch's number, as in 'round (\d+)'")
    return value


def _ascending(values: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(set(values)))


T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_items), Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
Counts = Annotated[Several[Count], AfterValidator(_ascending)]
Fraction = Annotated[float, BeforeValidator(_percentage), AfterValidator(_fraction)]
Tolerance = Annotated[float, BeforeValidator(_percentage), AfterValidator(_tolerance)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Command = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class SweepOptions(Options):
    kind: Kind
    workload: Several[str] = DEFAULT_WORKLOADS
    name: Annotated[str, Field(min_length=1)] | None = None
    command: Command | None = None
    counts: Counts | None = None
    cpu_baseline: bool | None = None
    fraction: Fraction = 1
    fractions: Annotated[Several[Fraction], AfterValidator(_ascending)] = (0.25, 0.5, 0.75, 1)
    batch: Count | None = None
    data: Folder | None = None
    backend: str = "tensorflow"
    network: str | None = None
    weights: str | None = None
    width: Count | None = None
    recipe: str | None = None
    augment: str = "full"
    dtype: str = "float32"
    passes: Count = 1
    epochs: Count = 5
    warmup: Annotated[int, Field(ge=0)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    repeats: Count = 3
    timeout: Seconds = 600
    epoch_pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    explain: bool = False
    profile: bool = False


class ReportOptions(Options):
    forecast: Counts | None = None
    price: Annotated[float, Field(gt=0)] | None = None
    plots: Folder | None = None


class StudyOptions(ReportOptions):
    gpus: Several[str] | None = None
    slurm: bool = False
    dry_run: bool = False
    numeric_ids: bool = False
    precision: Annotated[Tolerance, Field(gt=0)] | None = None
    budget: Seconds = 1800
    out: Folder | None = None


class ImportOptions(ReportOptions):
    scaling: Kind | None = None
    device_kind: Literal["gpu", "cpu"] = "gpu"
    out: Folder | None = None


class CompareOptions(Options):
    threshold: Tolerance


@dataclass(frozen=True)
class Request:
    title: str
    words: tuple[str, ...]
    """A command line that asks for the same again."""
    options: StudyOptions
    sweeps: tuple[SweepOptions, ...]
    """Each has a command or exactly one workload."""


def from_command_line(title: Literal["strong", "weak"], given: Mapping[str, Any]) -> Request:
    if title == "weak" and (wrong := given.keys() & {"explain", "fraction"}):
        raise InputError(f"--{min(wrong)} belongs to a strong sweep. Leave it out, or use: gpuscale strong")
    if title == "strong" and "fractions" in given:
        raise InputError("--fractions belongs to gpuscale weak. For part of the data, use --fraction.")
    kinds = ["strong"] if title == "strong" else ["weak", "size"]
    return from_tables(title, [title], {}, [{"kind": kind} for kind in kinds], given)


def from_experiment(path: Path, given: Mapping[str, Any]) -> Request:
    """Options on the command line override the file's."""
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error
    tables = shared.pop("sweep", None)
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f'{path} has no [[sweep]] table. Add one, with kind = "strong", "weak" or "size".')
    shared, *tables = ({key.replace("-", "_"): value for key, value in t.items()} for t in [shared, *tables])
    for table in [shared, *tables]:
        if misplaced := table is not shared and table.keys() & StudyOptions.model_fields:
            raise InputError(f"{path}: {min(misplaced)} holds for the whole study. Move it above the first [[sweep]].")
        known = [*SweepOptions.model_fields, *StudyOptions.model_fields, "sweep"]
        for key in table.keys() - known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(known)}."
            raise InputError(f"{path}: unknown key {key}. {hint}")
    return from_tables(path.stem, ["run", str(path)], shared, tables, given, path)


M = TypeVar("M", bound=Options)


def parse(model: type[M], values: Mapping[str, Any], in_file: Mapping[str, Path] = {}) -> M:
    """`in_file` names the file of each value that did not come from the command line."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key, reason = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
        if key not in values:
            raise InputError('Each [[sweep]] needs kind = "strong", "weak" or "size".') from error
        where = f"{in_file[key]}: {key} = {values[key]!r}" if key in in_file else f"{_flag(key)} {values[key]}"
        raise InputError(f"{where}: {reason[0].lower()}{reason[1:]}.") from error


def from_tables(
    title: str,
    words: list[str],
    shared: dict[str, Any],
    tables: list[dict[str, Any]],
    given: Mapping[str, Any],
    file: Path | None = None,
) -> Request:
    """Each table is a sweep. `given` overrides it, and it overrides `shared`."""
    in_file = {key: file for table in [shared, *tables] for key in table if file and key not in given}

    def part(model: type[M], values: dict[str, Any]) -> M:
        return parse(model, {key: value for key, value in values.items() if key in model.model_fields}, in_file)

    options = part(StudyOptions, {**shared, **given})
    if "budget" in options.model_fields_set and not options.precision:
        raise InputError("--budget limits the search for a --precision. Add one, such as --precision 2%.")
    sweeps = []
    for table in tables:
        sweep = part(SweepOptions, {**shared, **table, **given})
        if options.precision and sweep.repeats < 3:
            raise InputError(f"--precision starts from 3 launches a point, not --repeats {sweep.repeats}. Drop one.")
        if idle := table.keys() & _NOT_FOR[sweep.kind]:
            raise InputError(f"{file}: {min(idle)} does nothing in a {sweep.kind} sweep. Leave it out.")
        own = table.keys() if file else given.keys()
        if sweep.command and (wrong := own & {*BUILT_IN_OPTIONS, "workload", "profile"}):
            raise InputError(f"{_flag(min(wrong))} is for the built-in workloads. Leave it out, or the command.")
        sweeps += [sweep] if sweep.command else [sweep.model_copy(update={"workload": (w,)}) for w in sweep.workload]
    return Request(title, ("gpuscale", *words, *as_words(given)), options, tuple(sweeps))


def as_words(given: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in given.items():
        if isinstance(value, bool):
            words.append(_flag(key if value else f"no_{key}"))
        elif key not in ("command", "out", "plots"):
            shown = Path(value).resolve().name if key == "data" else value  # A report is for sharing.
            words += [_flag(key), str(shown)]
    return [*words, "--", *given["command"]] if "command" in given else words


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")
