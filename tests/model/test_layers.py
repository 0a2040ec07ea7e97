"""The fast forms of shared layers are the plain ones."""

import numpy as np
import pytest
from safetensors.numpy import load_file

pytestmark = [pytest.mark.xdist_group("keras"), pytest.mark.usefixtures("backend")]


@pytest.mark.parametrize("size", [(8, 12), (6, 10)], ids=["tiles of 4", "tiles of 2"])
def test_winograds_convolution_is_the_plain_one_in_value_and_gradient(size):
    import tensorflow as tf

    from gpuscale_model import winograd

    rng = np.random.default_rng(0)
    x, kernel, upstream = (
        tf.constant(rng.standard_normal(shape, np.float32))
        for shape in [(2, size[0] + 2, size[1] + 2, 64), (3, 3, 64, 96), (2, *size, 96)]
    )
    assert winograd.pays(x, kernel)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, kernel])
        outputs = winograd.convolve(x, kernel), tf.nn.conv2d(x, kernel, 1, "VALID")
    for ours, theirs in zip(*([each, *tape.gradient(each, [x, kernel], upstream)] for each in outputs), strict=True):
        assert np.abs(ours - theirs).max() < 2e-5 * np.abs(theirs).max()


@pytest.mark.parametrize(("adapt", "training"), [(False, False), (False, True), (True, False), (True, True)])
def test_the_encoder_computes_what_pytorch_does_from_the_same_file(imagenet, adapt, training):
    torch = pytest.importorskip("torch")
    import keras

    from gpuscale_model import resnet

    functional = torch.nn.functional
    tensors = {name: torch.tensor(array) for name, array in load_file(imagenet / "model.safetensors").items()}

    def unit(x, convolution, norm, stride):
        kernel = tensors[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[3] // 2)
        weights = (tensors[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *weights, training=adapt and training)

    pixels = np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), np.uint8)
    x = torch.tensor((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(0, 3, 1, 2)
    x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}." for stage in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}downsample.0.weight" in tensors else 1
        y = unit(unit(x, f"{block}conv1", f"{block}bn1", stride).relu(), f"{block}conv2", f"{block}bn2", 1)
        x = (y + (unit(x, f"{block}downsample.0", f"{block}downsample.1", 2) if stride == 2 else x)).relu()

    inputs = keras.Input((64, 96, 3), dtype="uint8")
    encoder = keras.Model(inputs, resnet.encode(inputs, stages=4, frozen=0, adapt=adapt)[-1])
    resnet.load_imagenet(encoder, imagenet / "model.safetensors")
    assert encoder(pixels, training=training).numpy() == pytest.approx(x.permute(0, 2, 3, 1).numpy(), abs=1e-3)
