import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

from gpuscale_model.recipes import choose
from gpuscale_model.roads import losses, tiles
from gpuscale_model.roads.data import BLANK, GROUND, ROAD, find_scenes
from gpuscale_model.settings import InputError, Recipe, Workload
from support import DATA, needs_data

pytestmark = pytest.mark.xdist_group("keras")
LAYOUTS = {
    "Mnih": ("{part}/sat/{id}.tiff", "{part}/map/{id}.tif"),
    "Kaggle": ("tiff/{part}/{id}.tiff", "tiff/{part}_labels/{id}.tif"),
    "DeepGlobe": ("{part}/{id}_sat.jpg", "{part}/{id}_mask.png"),
    "own": ("Images/{id}.JPG", "Masks/{id}.png"),
}


def write_scene(image, mask=None, seed=0, size=(300, 280), blank=0, road=255, mode="L"):
    """Dark ground with bright stripes of road. The top `blank` rows are white."""
    rng = np.random.default_rng(seed)
    roads = np.zeros(size, bool)
    roads[:, 20 + seed :: 64] = roads[:, 21 + seed :: 64] = roads[:, 22 + seed :: 64] = roads[200:208] = True
    pixels = np.where(roads[..., None], 200, rng.integers(40, 80, (*size, 3))).astype(np.uint8)
    pixels[:blank] = 255
    for path, picture in [
        (image, Image.fromarray(pixels)),
        (mask, Image.fromarray(roads * np.uint8(road)).convert(mode)),
    ]:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
    return roads


def write_scenes(root, blanks):
    for i, blank in enumerate(blanks):
        write_scene(root / f"images/{i}.png", root / f"masks/{i}.png", seed=i, blank=blank)
    return root


def task_on(root, **options):
    from gpuscale_model.workloads import make_task

    settings, scenes = choose(Workload.ROADS, holdout=0, **options), find_scenes(root)
    return make_task(settings, scenes, scenes.split(settings), scenes.cache(settings))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_loads_with_its_masks_and_parts(tmp_path, layout):
    road, mode = {"DeepGlobe": (255, "RGB"), "own": (1, "L")}.get(layout, (255, "L"))
    truths = [
        write_scene(
            *(tmp_path / name.format(part=part, id=i) for name in LAYOUTS[layout]), seed=i, road=road, mode=mode
        )
        for i, part in enumerate(["train", "val" if layout == "Kaggle" else "valid", "test"])
    ]
    scenes = find_scenes(tmp_path)
    order = np.argsort([file.name for file in scenes.files])
    assert scenes.labels[order].tolist() == ([0, 0, 0] if layout == "own" else [0, 1, 2])
    assert all(np.array_equal(scenes.read(i)[..., 3], truth) for i, truth in zip(order, truths, strict=True))
    assert len(scenes.split(choose(Workload.ROADS, holdout=0)).train) == (3 if layout == "own" else 2)


def test_deepglobes_scenes_without_published_masks_are_no_fault(tmp_path):
    write_scene(tmp_path / "train/1_sat.jpg", tmp_path / "train/1_mask.png")
    write_scene(tmp_path / "valid/2_sat.jpg")
    assert [file.name for file in find_scenes(tmp_path).files] == ["1_sat.jpg"]


def test_a_missing_mask_and_one_of_another_size_are_named(tmp_path):
    write_scene(write_scenes(tmp_path, [0]) / "images/bare.png")
    with pytest.raises(InputError, match=r"No mask .*bare\.png"):
        find_scenes(tmp_path)
    write_scene(None, tmp_path / "masks/bare.png", size=(300, 290))
    with pytest.raises(InputError, match=r"bare\.png is 280 x 300, and its mask .* is 290 x 300"):
        find_scenes(tmp_path).cache(choose(Workload.ROADS))


def test_a_mask_of_three_classes_is_refused_and_one_of_a_dark_colour_has_no_road(tmp_path):
    mask = write_scenes(tmp_path, [0]) / "masks/0.png"
    Image.new("RGB", (280, 300), (68, 1, 84)).save(mask)
    assert not find_scenes(tmp_path).read(0)[..., 3].any()
    Image.fromarray(np.resize(np.uint8([0, 1, 255]), (300, 280))).save(mask)
    with pytest.raises(InputError, match=r"classes \[0, 1, 255\]"):
        find_scenes(tmp_path).read(0)


def test_wide_white_is_blank_and_a_white_roof_is_not(tmp_path):
    write_scenes(tmp_path, [50])
    pixels = np.array(Image.open(tmp_path / "images/0.png"))
    pixels[100:120, 100:120] = 255
    Image.fromarray(pixels).save(tmp_path / "images/0.png")
    blank = find_scenes(tmp_path).read(0)[..., 3] == BLANK
    assert blank[:50].all() and not blank[50:].any()


@needs_data
def test_the_massachusetts_scenes_are_in_their_parts():
    assert np.bincount(find_scenes(DATA / "mass_roads").labels).tolist() == [32, 3, 5]


def test_the_unet_has_the_posts_weights(backend):
    from gpuscale_model.workloads import build_network

    assert (
        sum(math.prod(weight.shape) for weight in build_network(choose(Workload.ROADS)).trainable_weights) == 7_241_843
    )


def test_the_loss_and_the_soft_dice_are_as_worked_out(backend):
    said = np.array([[[0.8, 0.5, 0.99]], [[0.2, 0.1, 0.99]]], np.float32)
    labels = np.array([[[ROAD, ROAD, BLANK]], [[GROUND, GROUND, BLANK]]], np.uint8)
    expected = -math.log(0.8 * 0.5 * 0.8 * 0.9) / 4 + 1 - (2 * 1.3 + 1) / (1.6 + 2 + 1)
    assert float(losses.loss(np.log(said / (1 - said)), labels, batch=2)) == pytest.approx(expected, rel=1e-5)
    assert losses.soft_dice(said, labels) == pytest.approx([3.6 / 4.3, 1 / 1.3])


def test_the_posts_recipe_drops_blank_scenes_and_steps_its_rate(backend, tmp_path):
    task = task_on(write_scenes(tmp_path, [0, 140, 160, 0]), recipe=Recipe.PAPER, batch=5)
    plan = task.training_epoch(0)
    assert set(plan["sources"].ravel()) == {0, 1, 3} and len(plan["sources"]) == 3 * 15
    assert [float(task.rate()(9 * epoch)) for epoch in (17, 18, 36)] == pytest.approx([1e-3, 1e-4, 1e-5])
    assert (task.settings.shape, task.settings.threshold) == ((256, 256), 0.3)


@pytest.mark.parametrize(("limit", "kept"), [(0, {0}), (None, {0, 1}), (1, {0, 1, 2})])
def test_scenes_train_up_to_the_limit_of_blank_and_a_wholly_blank_one_never(backend, tmp_path, limit, kept):
    assert set(task_on(write_scenes(tmp_path, [0, 140, 250, 300]), max_blank=limit).scenes) == kept


@pytest.mark.parametrize("memory_bytes", [None, 2**40], ids=["on the host", "on the device"])
def test_a_crop_and_its_mask_take_the_same_one_of_eight_turns(backend, tmp_path, monkeypatch, memory_bytes):
    from gpuscale_model.feed import Feed

    monkeypatch.setattr(backend, "memory_bytes", memory_bytes)
    task = task_on(write_scenes(tmp_path, [0]), batch=64, passes=64)
    feed, plan, scene = Feed(task.images, (128, 128), backend), task.training_epoch(0), task.images.whole(0)
    finish = backend.predict_step(None, lambda *inputs: feed.finish(*inputs)["views"])
    views, seen = np.asarray(finish(next(feed.batches(plan, 64)), None)), set()
    for (view,), ((top, left),) in zip(views, plan["corners"], strict=True):
        crop = scene[top : top + 128, left : left + 128]
        turns = [np.rot90(each, quarters) for each in (crop, crop[::-1]) for quarters in range(4)]
        (turn,) = (number for number, each in enumerate(turns) if np.array_equal(each, view))
        seen.add(turn)
    assert len(seen) == 8


@pytest.mark.parametrize("size", [(5, 7), (400, 401), (1100, 399)])
def test_tiles_cover_a_scene_of_any_size_once(size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    assert np.array_equal(
        tiles.road_levels(lambda batch: logit(batch[..., 1] / 255), pixels, "", tile=384), pixels[..., 1]
    )


@pytest.mark.parametrize("network", ["unet", "resnet18"])
def test_a_network_learns_is_scored_and_predicts_without_seams(call, imagenet, network):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from gpuscale_model.inference import load_predictor

    write_scenes(Path("data"), [0, 0, 0, 60, 60])
    own = "--width=4" if network == "unet" else f"--weights={imagenet}"
    call(f"train roads --data data --network {network} --epochs 2 --passes 15 --batch 2 --rate 0.02 --out model", own)
    tags = EventAccumulator("model/tensorboard").Reload().Tags()
    assert {"loss", "held_out_loss", "soft_dice"} <= set(tags["scalars"])
    assert tags["images"] == ["image_target_prediction"] and "gradients/logit/kernel" in tags["histograms"]
    report = json.loads(call("evaluate model --data data --json"))
    assert report["images"] == 1 and report["f1"] > 0.7
    assert report["iou"] == pytest.approx(report["f1"] / (2 - report["f1"]))

    truth = write_scene(Path("new/wide.tif"), size=(330, 700), blank=40)
    call("predict model new --out out")
    mask, levels = (np.asarray(Image.open(f"out/wide_{name}.png")) for name in ("mask", "probability"))
    assert np.array_equal(mask, 255 * (levels > 127)) and not mask[:40].any()
    assert np.mean((mask > 0)[40:] == truth[40:]) > 0.95 and Image.open("out/wide_overlay.jpg").size == (700, 330)
    tiled = tiles.road_levels(load_predictor(Path("model"), None), np.asarray(Image.open("new/wide.tif")), "", tile=416)
    assert np.abs(tiled.astype(int) - levels)[40:].max() <= 1
