"""The way from a workload's name to its data, network and task. Importing this loads no framework."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuscale_model.cache import ImageCache
from gpuscale_model.data import Dataset, Split
from gpuscale_model.flood.data import find_photos
from gpuscale_model.roads.data import Scenes, find_scenes
from gpuscale_model.settings import InputError, Settings, Workload

if TYPE_CHECKING:
    from gpuscale_model.loop import Task


def find_data(workload: Workload, root: Path | None) -> Dataset:
    return find_scenes(root) if workload is Workload.ROADS else find_photos(root, unlabelled=workload is Workload.SEMI)


def check_split(settings: Settings, data: Dataset, split: Split) -> None:
    if settings.workload is Workload.SEMI and not len(split.unlabelled):
        raise InputError(f"{data.root} has no images in a folder named unlabeled. Add one, or use flood-supervised.")
    if not settings.epoch_size(len(split.train)):
        raise InputError(
            f"--fraction {settings.fraction:g} leaves {len(split.train)} labelled images, less than one batch of "
            f"{settings.batch}. Use a larger fraction or a smaller batch."
        )


def build_network(settings: Settings) -> Any:
    """uint8 images in, logits out. Saved weights are known by their layers' names."""
    from gpuscale_model.flood.network import flood_network
    from gpuscale_model.roads.network import road_network

    return (road_network if settings.workload is Workload.ROADS else flood_network)(settings)


def make_task(settings: Settings, data: Dataset, split: Split, images: ImageCache) -> "Task":
    from gpuscale_model.flood.task import FloodTask
    from gpuscale_model.roads.task import RoadTask

    if isinstance(data, Scenes):
        return RoadTask(settings, images, data.survey(images), split)
    return FloodTask(settings, images, data.labels, split)
