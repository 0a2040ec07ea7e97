"""All that is JAX's: `keras.distribution.DataParallel` over GPUs or CPU devices."""

import itertools
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import keras

from gpuscale_model.backends import Batch, Function, Steps, Tensor, Worker, choose_kind
from gpuscale_model.settings import DeviceKind, Settings


class DataParallel:
    def __init__(self, settings: Settings, worker: Worker) -> None:
        self.worker, own = worker, settings.devices // worker.count
        # Or JAX takes 75% at once, and NVML would show the pool and not the need.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_num_cpu_devices", own)
        if settings.device_kind is DeviceKind.CPU:
            jax.config.update("jax_platforms", "cpu")
        if worker.count > 1:
            jax.distributed.initialize(worker.coordinator, worker.count, worker.rank, list(range(own)))
        self.kind = choose_kind(settings, sum(device.platform == "gpu" for device in jax.local_devices()), own)
        devices = jax.devices(self.kind.value)[: settings.devices]
        on_gpu = self.kind is DeviceKind.GPU
        self.memory_bytes: int | None = jax.local_devices()[0].memory_stats()["bytes_limit"] if on_gpu else None
        self._distribution = keras.distribution.DataParallel(devices=devices)
        mesh = self._distribution.device_mesh
        self._by_row = keras.distribution.TensorLayout(mesh.axis_names, mesh).backend_layout
        self._everywhere = keras.distribution.TensorLayout([], mesh).backend_layout
        tf32 = on_gpu and jax.config.jax_default_matmul_precision not in ("highest", "float32")
        self.facts: dict[str, object] = {"jax": jax.__version__, "xla": True, "tf32": tf32}

    def scope(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = self._distribution.scope()
        return scope

    def shard(self, batch: Batch) -> Batch:
        sharded: Batch = jax.make_array_from_process_local_data(self._by_row, batch)
        return sharded

    def replicate(self, array: Tensor) -> Tensor:
        # device_put would first gather all workers' copies on each device, to compare them.
        return jax.make_array_from_process_local_data(self._everywhere, array, array.shape)

    def fuse(self, function: Function) -> Function:
        return function

    def train_steps(self, network: Any, optimizer: Any, loss: Function) -> Steps:
        groups = network.trainable_variables, network.non_trainable_variables, optimizer.variables

        def forward(weights: list[Tensor], statistics: list[Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
            with _holding([*groups[0], *groups[1]], [*weights, *statistics]) as scope:
                value = loss(*inputs)
            return value, [scope.get_current_value(variable) for variable in groups[1]]

        def update(state: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
            weights, statistics, moments = state
            differentiate = jax.value_and_grad(forward, has_aux=True)
            (value, statistics), gradients = differentiate(weights, statistics, *inputs)
            weights, moments = optimizer.stateless_apply(moments, gradients, weights)
            return value, [weights, statistics, moments]

        compiled = jax.jit(update, out_shardings=self._everywhere)

        def steps(batches: Iterable[Batch], resident: Tensor | None) -> list[Tensor]:
            # Placed as a step leaves it, or the second step would compile again.
            state = jax.device_put([[variable.value for variable in group] for group in groups], self._everywhere)
            losses = []
            for batch in batches:
                value, state = compiled(state, batch, resident)
                # On cores, steps queued ahead would each hold a batch in memory.
                losses.append(value.block_until_ready() if self.kind is DeviceKind.CPU else value)
            for variable, new in zip(itertools.chain(*groups), itertools.chain(*state), strict=True):
                variable.assign(new)
            return losses

        return steps

    def predict_step(self, network: Any, predict: Function) -> Function:
        def forward(values: list[Tensor], *inputs: Tensor) -> Tensor:
            with _holding(network.variables, values):
                return predict(*inputs)

        compiled = jax.jit(forward, out_shardings=self._everywhere)
        return lambda *inputs: compiled([variable.value for variable in network.variables], *inputs)

    def trace(self, folder: Path) -> AbstractContextManager[object]:
        profile: AbstractContextManager[object] = jax.profiler.trace(folder)
        return profile


def _holding(variables: list[Any], values: list[Tensor]) -> Any:
    return keras.StatelessScope(list(zip(variables, values, strict=True)))
