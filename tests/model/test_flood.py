import math

import numpy as np
import pytest

from gpuscale_model.flood.data import split
from gpuscale_model.settings import Settings, Workload

pytestmark = pytest.mark.xdist_group("keras")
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
        plain = tf.nn.conv2d(pixels.astype(np.float32), kernel, 10, "VALID")
        fast = getattr(network, form)(tf.constant(pixels), tf.convert_to_tensor(kernel))
    for ours, theirs in [(fast, plain), [tape.gradient(each, kernel, upstream) for each in (fast, plain)]]:
        assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def test_the_network_has_the_papers_weights():
    from gpuscale_model.flood.network import paper_network

    assert paper_network().count_params() == 53_745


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


def test_an_epoch_passes_over_the_labelled_images_with_fresh_views():
    from gpuscale_model.flood.task import FloodTask

    parts = split(LABELS, fraction=1, seed=0)
    task = FloodTask(Settings(Workload.SEMI, batch=10), LABELS, parts)
    first, second = task.training_epoch(0), task.training_epoch(1)
    labelled, view, other_view = first["sources"].T
    assert len(set(labelled)) == 60 and set(labelled) <= set(parts.train)
    assert set(view) == set(parts.unlabelled) and np.array_equal(view, other_view)
    assert np.array_equal(first["labels"], LABELS[labelled])
    warps = np.concatenate([first["warps"], second["warps"]]).reshape(-1, 6)
    assert len(np.unique(warps, axis=0)) == 2 * 60 * 3
    assert np.array_equal(first["warps"], task.training_epoch(0)["warps"])


def test_fractions_are_stratified_nested_and_seeded():
    quarter, half, whole = (split(LABELS, fraction=fraction, seed=3) for fraction in (0.25, 0.5, 1))
    assert [np.bincount(LABELS[part.train]).tolist() for part in (quarter, half, whole)] == [[14, 2], [28, 4], [56, 8]]
    assert set(quarter.train) < set(half.train) < set(whole.train)
    assert set(whole.train) | set(whole.held_out) == set(range(80)) and len(whole.held_out) == 16
    assert np.array_equal(half.train, split(LABELS, fraction=0.5, seed=3).train)
    assert set(half.train) != set(split(LABELS, fraction=0.5, seed=4).train)
