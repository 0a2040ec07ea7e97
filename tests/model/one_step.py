"""Run by the tests, since a process can load only one back end: one_step.py BACKEND DEVICES OUT.

From fixed weights it takes one step of each workload with a rate of 1, so the change in weights is the gradient.
"""

import sys

import numpy as np

from gpuscale_model import backends
from gpuscale_model.recipes import choose
from gpuscale_model.settings import Augment, DeviceKind, Framework, Workload
from gpuscale_model.workloads import build_network, find_data, make_task

framework, devices, out = Framework(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
backend = backends.start(choose(Workload.SUPERVISED, backend=framework, device_kind=DeviceKind.CPU, devices=devices))

import keras  # noqa: E402

from gpuscale_model.feed import Feed  # noqa: E402
from gpuscale_model.layers import Norm  # noqa: E402
from gpuscale_model.roads.network import Unit  # noqa: E402

results = {}


def small_task(workload, **options):
    settings = choose(workload, fraction=0.125, batch=4, passes=1, **options)
    data = find_data(workload, None)
    return make_task(settings, data, data.split(settings), data.cache(settings))


def network_of(settings):
    """For roads it is the loss that is in question, and the whole U-Net takes long to compile."""
    if settings.workload is not Workload.ROADS:
        return build_network(settings)
    parts = [
        keras.layers.Rescaling(1 / 255),
        Unit(4, name="unit"),
        Norm(name="norm"),
        keras.layers.Conv2D(1, 1, name="logit"),
    ]
    return keras.Sequential([keras.Input((*settings.shape, 3)), *parts], name="roads")


def first_batch(task):
    feed = Feed(task.images, task.settings.shape, backend)
    return feed, next(feed.batches(task.training_epoch(20), 4))


def by_replica(value):
    shards = [s.data for s in value.addressable_shards] if framework == "jax" else getattr(value, "values", [value])
    return [np.asarray(shard) for shard in shards]


for workload in reversed(Workload):
    task = small_task(workload, augment=Augment.NONE)
    with backend.scope():
        network, optimizer = network_of(task.settings), keras.optimizers.SGD(1.0)
        optimizer.build(network.trainable_variables)
    feed, batch = first_batch(task)
    steps = backend.train_steps(network, optimizer, lambda *x, t=task, n=network, f=feed: t.loss(n, f.finish(*x)))
    initial = network.get_weights()
    for seed in range(3):
        rng = np.random.default_rng(seed)
        before = [np.float32(rng.normal(0, 0.05, old.shape)) if old.ndim > 1 else old for old in initial]
        network.set_weights(before)
        results[f"{workload} {seed} loss"] = np.asarray(steps([batch], None)[0])
        for weight, old in zip(network.weights, before, strict=True):
            results[f"{workload} {seed} {weight.path}"] = weight.numpy() - old
results["shares"] = np.stack([share[:, 0, 0] for share in by_replica(batch["views"])])

# The three ways to an augmented batch: on the host, as on a small GPU, and as on one that holds the data.
task = small_task(Workload.SUPERVISED)
for way, backend.memory_bytes in {"host": None, "sent": 1, "resident": 2**40}.items():
    feed, batch = first_batch(task)
    assert (feed.resident is not None) == (way == "resident")
    views = backend.predict_step(network, lambda *x, f=feed: keras.ops.cast(f.finish(*x)["views"], "int32"))
    results[f"views {way}"] = np.uint8(views(batch, feed.resident))
np.savez(out, **results)
