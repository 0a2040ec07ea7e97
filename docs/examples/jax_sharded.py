"""JAX, with each batch sharded over the devices. It reads its settings from variables.

gpuscale weak --batch 512 -- python docs/examples/jax_sharded.py
"""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import gpuscale

batch = int(os.environ.get("GPUSCALE_BATCH", 512))
fraction = float(os.environ.get("GPUSCALE_FRACTION", 1))
epochs = int(os.environ.get("GPUSCALE_EPOCHS", 6))
jax.config.update("jax_num_cpu_devices", int(os.environ.get("GPUSCALE_DEVICES", 1)))  # Without GPUs, cores serve.
by_row = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))

rng = np.random.default_rng(0)
x = rng.standard_normal((int(16384 * fraction) // batch, batch, 256), dtype=np.float32)  # Random numbers.
weights = [rng.standard_normal(shape, dtype=np.float32) / 32 for shape in [(256, 1024), (1024, 1)]]


def loss(weights, rows):
    return ((jax.nn.relu(rows @ weights[0]) @ weights[1] - rows[:, :1]) ** 2).mean()


@jax.jit
def step(weights, rows):
    value, gradients = jax.value_and_grad(loss)(weights, rows)
    return value, [weight - 0.001 * gradient for weight, gradient in zip(weights, gradients, strict=True)]


for _ in range(epochs):
    with gpuscale.epoch(samples=len(x) * batch, devices=jax.device_count()) as epoch:
        for rows in x:
            epoch.loss, weights = step(weights, jax.device_put(rows, by_row))
