"""All that is TensorFlow's: `MirroredStrategy` over GPUs or logical CPU devices, and its multi-worker form."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gpuscale_model.backends import Batch, Function, Steps, Tensor, Worker, choose_kind
from gpuscale_model.settings import DeviceKind, Settings
from gpuscale_model.threads import cores


class DataParallel:
    def __init__(self, settings: Settings, worker: Worker) -> None:
        gpus = tf.config.list_physical_devices("GPU")
        self.worker, own = worker, settings.devices // worker.count
        self.kind = choose_kind(settings, len(gpus), own)
        self.memory_bytes: int | None = None
        if self.kind is DeviceKind.GPU:
            for gpu in gpus:  # Or TensorFlow takes it all, and NVML would show the pool and not the need.
                tf.config.experimental.set_memory_growth(gpu, True)
            self.memory_bytes = _ASSUMED_GPU_BYTES
        else:
            _divide_cores(own if worker.count == 1 else 1)  # Among several workers, each has one CPU replica.
        if worker.count > 1:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()  # It reads TF_CONFIG.
        else:
            self._strategy = tf.distribute.MirroredStrategy([f"/{self.kind.upper()}:{i}" for i in range(own)])
        self._devices = self._strategy.extended.worker_devices
        tf32 = self.kind is DeviceKind.GPU and tf.config.experimental.tensor_float_32_execution_enabled()
        self.facts: dict[str, object] = {"tensorflow": tf.__version__, "xla": False, "tf32": tf32}
        if self.kind is DeviceKind.CPU:
            self.facts["onednn"] = os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1"
            self.facts["cores_a_replica"] = max(1, cores() // len(self._devices))

    def scope(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = self._strategy.scope()
        return scope

    def shard(self, batch: Batch) -> Batch:
        return {name: self._spread(np.split(rows, len(self._devices))) for name, rows in batch.items()}

    def replicate(self, array: Tensor) -> Tensor:
        return self._spread([array] * len(self._devices))

    def fuse(self, function: Function) -> Function:
        # Without XLA, TensorFlow would do uint8 gathers and int32 arithmetic on the host.
        fused: Function = tf.function(function, jit_compile=True, autograph=False)
        return fused

    def train_steps(self, network: Any, optimizer: Any, loss: Function) -> Steps:
        def update(batch: Batch, resident: Tensor | None) -> Tensor:
            with tf.GradientTape() as tape:
                # The optimizer sums the replicas' gradients.
                share = loss(batch, resident) / self._strategy.num_replicas_in_sync
            optimizer.apply(tape.gradient(share, network.trainable_weights), network.trainable_weights)
            return share

        step = self._compile(update, lambda shares: self._strategy.reduce("SUM", shares, None))
        return lambda batches, resident: [step(batch, resident) for batch in batches]

    def predict_step(self, network: Any, predict: Function) -> Function:
        return self._compile(predict, lambda parts: self._strategy.gather(parts, 0))

    def trace(self, folder: Path) -> AbstractContextManager[object]:
        profile: AbstractContextManager[object] = tf.profiler.experimental.Profile(str(folder))
        return profile

    def _compile(self, function: Function, join: Callable[[Tensor], Tensor]) -> Function:
        def on_all(batch: Batch, resident: Tensor | None) -> Tensor:
            results = self._strategy.run(tf.autograph.experimental.do_not_convert(function), (batch, resident))
            return join(results)

        # XLA cannot span the all-reduces of batch norm, so it is off at one device too.
        compiled: Function = tf.function(on_all, jit_compile=False, autograph=False)
        return compiled

    def _spread(self, parts: list[Tensor]) -> Tensor:
        def put(context: Any) -> Tensor:
            local = context.replica_id_in_sync_group % len(parts)
            with tf.device(self._devices[local]):
                return tf.identity(parts[local])

        return self._strategy.experimental_distribute_values_from_function(put)


# TensorFlow does not say how large a GPU is. This is a Tesla M60's, the flood paper's.
_ASSUMED_GPU_BYTES = 8 << 30


def _divide_cores(replicas: int) -> None:
    tf.config.set_visible_devices([], "GPU")
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
    # With a core for each replica, every operation runs on the thread that took it up.
    tf.config.threading.set_intra_op_parallelism_threads(1 if replicas >= cores() else cores())
    tf.config.threading.set_inter_op_parallelism_threads(replicas)
