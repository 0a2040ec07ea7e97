import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.xdist_group("one_step")


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    @functools.cache
    def step(backend, devices):
        out = tmp_path_factory.mktemp("step") / "out.npz"
        subprocess.run(
            [sys.executable, Path(__file__).with_name("one_step.py"), backend, str(devices), out], check=True
        )
        return dict(np.load(out))

    return step


@pytest.mark.parametrize("workload", ["flood-supervised", "flood-semi", "roads"])
@pytest.mark.parametrize("other", [("tensorflow", 2), ("jax", 2)], ids=str)
def test_loss_gradients_and_statistics_are_those_of_one_tensorflow_replica(stepped, workload, other):
    one, two = stepped("tensorflow", 1), stepped(*other)
    errors = []
    for seed in range(3):
        names = [name for name in one if name.startswith(f"{workload} {seed}")]
        assert len(names) == (10 if workload == "roads" else 23) and all(one[name].any() for name in names)
        errors.append(max(np.abs(two[name] - one[name]).max() for name in names))
    # Rounding can tip a near tie in a max-pool, and the gradient then jumps. That is chance; a fault spoils all three.
    assert min(errors) <= 1e-4
    assert max(errors) <= 2e-2


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_each_replica_gets_its_own_images(stepped, backend):
    (whole,), (first, second) = stepped("tensorflow", 1)["shares"], stepped(backend, 2)["shares"]
    assert np.array_equal(np.concatenate([first, second]), whole)
    assert len({row.tobytes() for row in whole}) == 4


@pytest.mark.parametrize("way", ["sent", "resident"])
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_views_made_on_the_device_are_those_made_on_the_host(stepped, backend, way):
    views = stepped(backend, 2)
    assert (views[f"views {way}"] == views["views host"]).mean() > 0.995  # The rest round to a neighbouring pixel.
