"""The default settings of each network, and those of the papers."""

from typing import Any

from gpuscale_model.settings import InputError, Network, Recipe, Settings, Workload

_PHOTO = {"shape": (750, 1000), "batch": 8, "rate": 0.003, "epochs": 30, "epoch_samples": 320}
_FLOOD: dict[Network, dict[str, Any]] = {
    Network.PAPER: _PHOTO,
    Network.SIMPLE: _PHOTO | {"rate": 0.001},
    Network.RESNET: _PHOTO | {"shape": (192, 256), "rate": 0.001, "epochs": 8},
}
_ROADS: dict[Network, dict[str, Any]] = {
    # Its decoder has no batch norm, and on batches this small it diverges at the post's rate.
    Network.UNET: {"shape": (128, 128), "batch": 4, "rate": 0.0002, "epochs": 20, "epoch_samples": 240},
    Network.RESNET: {"shape": (160, 160), "batch": 8, "rate": 0.004, "epochs": 20, "epoch_samples": 1040},
}
_FLOOD_PAPER = {"batch": 4, "rate": 0.001, "epochs": 500, "passes": 1}
_ROADS_POST = {"shape": (256, 256), "batch": 16, "rate": 0.001, "epochs": 75, "passes": 15, "threshold": 0.3}


def choose(workload: Workload, **given: Any) -> Settings:
    """What is given as None takes its default."""
    given = {name: value for name, value in given.items() if value is not None}
    roads = workload is Workload.ROADS
    networks = _ROADS if roads else _FLOOD
    network = Network(given.pop("network", next(iter(networks))))
    if network not in networks:
        raise InputError(f"{workload} has no --network {network}. Use {' or '.join(networks)}.")
    if "width" in given and network is not Network.UNET:
        raise InputError(f"--width is for the unet network of roads, not for {network}. Leave it out.")
    if "labels" in given and roads:
        raise InputError("--labels is for the flood classifiers. For fewer scenes, use --fraction.")
    if "max_blank" in given and not roads:
        raise InputError("--max-blank is for the scenes of roads. Leave it out.")
    paper = (_ROADS_POST if roads else _FLOOD_PAPER) if given.get("recipe") == Recipe.PAPER else {}
    return Settings(workload=workload, network=network, **networks[network] | paper | given)
