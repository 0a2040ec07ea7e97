"""A resolved study: what `study.json` holds."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from gpuscale.plan.options import Kind

DeviceKind = Literal["gpu", "cpu"]
Role = Literal["point", "solo", "side-by-side", "profile"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Device(Frozen):
    id: str
    """A GPU's full UUID, or a core's number."""
    name: str
    number: int
    """As nvidia-smi or the kernel counts."""
    memory_mb: float | None = None
    node: str | None = None
    """Slurm's name for its machine."""


class Pool(Frozen):
    kind: DeviceKind
    devices: tuple[Device, ...]
    """Node by node, and as many on each."""

    @property
    def on_slurm(self) -> bool:
        return any(device.node for device in self.devices)

    @property
    def per_node(self) -> int:
        return sum(device.node == self.devices[0].node for device in self.devices)

    def nodes_for(self, count: int) -> int:
        return -(-count // self.per_node) if self.on_slurm and count else 1

    def first(self, count: int) -> tuple[Device, ...]:
        """The devices of a run: an equal number from each of as few nodes as will do."""
        nodes, stride = self.nodes_for(count), self.per_node
        return tuple(device for node in range(nodes) for device in self.devices[node * stride :][: count // nodes])


class Data(Frozen):
    name: str
    generated: bool
    fingerprint: str
    samples: int
    """Those that batches are made of."""


class Job(Frozen):
    """Everything that stays the same from point to point."""

    name: str
    command: tuple[str, ...] = ()
    prepare: tuple[str, ...] = ()
    """Arguments of `gpuscale-model prepare`; empty for a user's command."""
    backend: str | None = None
    data: Data | None = None
    takes_batch: bool = False
    epochs: int = 1
    warmup: int = 0
    seed: int = 0
    repeats: int = 1
    timeout_s: float = 600
    epoch_pattern: str | None = None


class Point(Frozen):
    """A side-by-side point is `devices` runs at once, each on one device with this fraction and batch."""

    job: int
    role: Role = "point"
    devices: int
    fraction: float
    batch: int | None = None


class Control(Frozen):
    """The points that explain `point`."""

    point: int
    solo: int
    side_by_side: int


class Sweep(Frozen):
    name: str
    kind: Kind
    points: tuple[int, ...]
    controls: tuple[Control, ...] = ()


class Study(Frozen):
    """Jobs and points are known by their positions here."""

    format: int = 1
    title: str
    created: str = ""
    words: tuple[str, ...] = ()
    directory: str = "."
    """Where commands run: absolute, or relative to the results folder."""
    plots: str = "plots"
    """Likewise."""
    imported: bool = False
    pool: Pool
    numeric_ids: bool = False
    machine: dict[str, str] = {}
    environment: dict[str, str] = {}
    precision: float | None = None
    budget_s: float | None = None
    forecast: tuple[int, ...] = ()
    price: float | None = None
    jobs: tuple[Job, ...]
    points: tuple[Point, ...]
    sweeps: tuple[Sweep, ...]

    def job(self, point: int) -> Job:
        return self.jobs[self.points[point].job]

    def repeats(self, point: int) -> int:
        return 1 if self.points[point].role == "profile" else self.job(point).repeats

    def describe(self, point: int) -> str:
        spec = self.points[point]
        nodes = self.pool.nodes_for(spec.devices)
        role = f", {spec.role}" if spec.role != "point" else ""
        where = devices_phrase(self.pool.kind, spec.devices) + (f" of {nodes} nodes" if nodes > 1 else "")
        return f"{self.job(point).name} on {where}, {spec.fraction:.0%} of the data{role}"

    def kind(self, point: int) -> DeviceKind:
        return self.pool.kind if self.points[point].devices else "cpu"


def device_noun(kind: DeviceKind, count: int = 2) -> str:
    return ("GPU" if kind == "gpu" else "CPU core") + "s" * (count != 1)


def devices_phrase(kind: DeviceKind, count: int) -> str:
    return f"{count} {device_noun(kind, count)}" if count else "the CPU alone"
