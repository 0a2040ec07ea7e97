"""Finding ImageNet weights for ResNet-18. Importing this loads no framework."""

from importlib.util import find_spec
from pathlib import Path

from gpuscale_model.settings import InputError, Network, Settings, install

DEFAULT = "timm/resnet18.a1_in1k"
_FILE = "model.safetensors"


def locate(settings: Settings) -> Path | None:
    """None for a network that starts from nothing."""
    if settings.network is not Network.RESNET:
        if settings.weights:
            raise InputError(f"--weights is for --network resnet18, not {settings.network}. Leave it out.")
        return None
    if not (find_spec("safetensors") and find_spec("huggingface_hub")):
        raise InputError(f"resnet18 needs pretrained weights. {install('pretrained')}")
    path = Path(name := settings.weights or DEFAULT).expanduser()
    file = path / _FILE if path.is_dir() else path if path.exists() else _download(name)

    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "np") as tensors:
            names = set(tensors.keys())
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the weights in {file} ({error}).") from error
    if "layer4.1.conv2.weight" not in names or names & {"layer1.2.conv1.weight", "conv1.0.weight"}:
        raise InputError(f"--weights {name} is not a ResNet-18 with timm's or torchvision's names, as {DEFAULT} is.")
    return file


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:  # The cache comes first, so that a study's launches do not wait for the network.
        cached = try_to_load_from_cache(name, _FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, _FILE))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} is no folder here, and Hugging Face did not give it ({type(error).__name__}). "
            f"Check the name, or give --weights a folder that holds {_FILE}."
        ) from error
