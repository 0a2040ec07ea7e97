import pytest

from gpuscale_model import backends
from gpuscale_model.recipes import choose
from gpuscale_model.settings import Workload


@pytest.fixture(scope="session")
def backend():
    """TensorFlow, started once for all the tests of the "keras" group."""
    return backends.start(choose(Workload.SUPERVISED))


@pytest.fixture
def call(backend, tmp_path, monkeypatch, capsys):
    """Runs a `gpuscale-model` command in this process, in a folder of its own, and gives what it printed."""
    from gpuscale_model.cli import app

    monkeypatch.chdir(tmp_path)

    def run(text, *more):
        app([*text.split(), *map(str, more)], standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def imagenet(tmp_path_factory):
    """A folder of random weights with ResNet-18's names and shapes."""
    import numpy as np
    from safetensors.numpy import save_file

    rng, tensors = np.random.default_rng(0), {}

    def add(convolution, norm, inputs, outputs, size):
        tensors[f"{convolution}.weight"] = (
            rng.standard_normal((outputs, inputs, size, size), np.float32) / size / inputs**0.5
        )
        for name, low in {"weight": 0.5, "bias": -0.2, "running_mean": -0.2, "running_var": 0.5}.items():
            tensors[f"{norm}.{name}"] = rng.uniform(low, low + 0.5, outputs).astype(np.float32)

    add("conv1", "bn1", 3, 64, 7)
    for stage in range(1, 5):
        for block in range(2):
            prefix, outputs = f"layer{stage}.{block}.", 32 << stage
            inputs = outputs // 2 if stage > 1 and block == 0 else outputs
            add(f"{prefix}conv1", f"{prefix}bn1", inputs, outputs, 3)
            add(f"{prefix}conv2", f"{prefix}bn2", outputs, outputs, 3)
            if inputs != outputs:
                add(f"{prefix}downsample.0", f"{prefix}downsample.1", inputs, outputs, 1)
    folder = tmp_path_factory.mktemp("imagenet")
    save_file(tensors, folder / "model.safetensors")
    return folder
