import math

import numpy as np
import pytest

from gpuscale_model.flood.data import split
from gpuscale_model.recipes import choose
from gpuscale_model.settings import Workload

pytestmark = [pytest.mark.xdist_group("keras"), pytest.mark.usefixtures("backend")]
LABELS = np.array([0] * 70 + [1] * 10 + [-1] * 20)


@pytest.mark.parametrize("form", ["as_strips", "as_product"])
def test_a_fast_first_convolution_is_the_plain_one_in_value_and_gradient(form):
    import tensorflow as tf

    from gpuscale_model.flood import network

    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (1, 750, 1000, 3), np.uint8)
    kernel = tf.Variable(rng.normal(0, 1e-4, (25, 25, 3, 16)).astype(np.float32))
    upstream = rng.normal(size=(1, 73, 98, 16)).astype(np.float32)
    with tf.GradientTape(persistent=True) as tape:
        # In float64, which oneDNN leaves alone: it takes seconds over this shape.
        plain = tf.cast(tf.nn.conv2d(pixels.astype(float), tf.cast(kernel, tf.float64), 10, "VALID"), tf.float32)
        fast = getattr(network, form)(tf.constant(pixels), tf.convert_to_tensor(kernel))
    for ours, theirs in [(fast, plain), [tape.gradient(each, kernel, upstream) for each in (fast, plain)]]:
        assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def test_the_network_has_the_papers_weights():
    from gpuscale_model.flood.network import flood_network

    assert flood_network(choose(Workload.SUPERVISED)).count_params() == 53_745


def test_the_semi_supervised_loss_and_its_gradient_are_as_worked_out():
    import tensorflow as tf

    from gpuscale_model.flood.losses import semi_supervised

    logits = tf.Variable([[math.log(p / (1 - p)) for p in (0.8, 0.6, 0.9)]])
    batch = {"views": tf.zeros((1, 3, 1)), "labels": tf.ones(1), "weight": tf.constant([100.0])}
    with tf.GradientTape() as tape:
        loss = semi_supervised(lambda views, training: logits * 1, batch)
    # The mean 0.75 sharpens to 0.5625 / 0.625 = 0.9, which the second view already gives.
    assert float(loss) == pytest.approx(-math.log(0.8) + 100 * 0.3**2 / 2, rel=1e-5)
    assert tape.gradient(loss, logits).numpy()[0] == pytest.approx([-0.2, 100 * -0.3 * 0.6 * 0.4, 0], abs=1e-4)


def test_an_epoch_is_as_long_as_a_pass_with_floods_in_every_batch_and_fresh_views():
    from gpuscale_model.flood.task import FloodTask

    settings = choose(Workload.SEMI, passes=1)
    parts = split(LABELS, settings)
    task = FloodTask(settings, None, LABELS, parts)
    first, second = task.training_epoch(0), task.training_epoch(1)
    labelled, view, other_view = first["sources"].T
    assert LABELS[labelled].reshape(8, 8).sum(1).tolist() == [3] * 8
    assert len(set(labelled)) == 8 + 40 and set(labelled) <= set(parts.train)
    assert set(view) == set(parts.unlabelled) and np.array_equal(view, other_view)
    assert np.array_equal(first["labels"].round(), LABELS[labelled])
    warps = np.concatenate([first["warps"], second["warps"]]).reshape(-1, 6)
    assert len(np.unique(warps, axis=0)) == 2 * 64 * 3
    assert np.array_equal(first["warps"], task.training_epoch(0)["warps"])


def test_fractions_are_stratified_nested_and_seeded():
    def part(fraction, seed=3):
        return split(LABELS, choose(Workload.SUPERVISED, fraction=fraction, seed=seed))

    quarter, half, whole = map(part, (0.25, 0.5, 1))
    assert [np.bincount(LABELS[each.train]).tolist() for each in (quarter, half, whole)] == [[14, 2], [28, 4], [56, 8]]
    assert set(quarter.train) < set(half.train) < set(whole.train)
    assert set(whole.train) | set(whole.held_out) == set(range(80)) and len(whole.held_out) == 16
    assert np.array_equal(half.train, part(0.5).train)
    assert set(half.train) != set(part(0.5, seed=4).train)
