"""Training a flood classifier, scoring it and using it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpuscale_model import saved
from gpuscale_model.flood import metrics
from gpuscale_model.flood.data import Photos, find_photos, split
from gpuscale_model.recipes import choose
from gpuscale_model.settings import InputError, Recipe, Workload
from support import ROOT, read_csv, wait_until, write_image

pytestmark = pytest.mark.xdist_group("keras")
LABELS = np.array([0] * 70 + [1] * 10 + [-1] * 20)
COLOURS = {"flooded": (60, 70, 160), "non-flooded": (70, 150, 60)}


def write_photos(root, count, first=0):
    for name, colour in COLOURS.items():
        for i in range(first, first + count):
            write_image(root / name / f"{i}.png", tuple(value + i for value in colour))
    return root


@pytest.fixture(scope="module")
def trained(backend, tmp_path_factory):
    from gpuscale_model.cli import app

    folder = tmp_path_factory.mktemp("trained")
    words = [
        "--data",
        write_photos(folder / "data", 5),
        "--out",
        folder / "model",
        "--epochs=3",
        "--passes=10",
        "--batch=4",
    ]
    app(["train", "flood-supervised", *map(str, words)], standalone_mode=False)
    return folder


def test_scores_are_as_worked_out():
    truth, said = np.array([1, 1, 1, 0, 0, 0, 0, 0]), np.array([0.9, 0.8, 0.3, 0.7, 0.6, 0.3, 0.2, 0.1])
    scores = metrics.beside_baseline(truth, said, 0.5)
    assert scores["confusion"] == {
        "flooded": {"flooded": 2, "non-flooded": 1},
        "non-flooded": {"flooded": 2, "non-flooded": 3},
    }
    expected = {"accuracy": 5 / 8, "balanced_accuracy": 19 / 30, "precision": 1 / 2, "recall": 2 / 3, "f1": 4 / 7}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["roc_auc"] == pytest.approx((5 + 5 + 2.5) / 15)
    baseline = scores["baseline"]
    assert [baseline[name] for name in (*expected, "roc_auc")] == [5 / 8, 0.5, None, 0, 0, 0.5]


@pytest.mark.parametrize("consecutive", [False, True])
def test_folds_are_stratified_and_no_test_image_trains(consecutive):
    photos = Photos(Path(), tuple(Path(f"{i}.jpg") for i in range(100)), LABELS, generated=False)
    folds = list(photos.folds(5, seed=0, consecutive=consecutive))
    assert sorted(np.concatenate(folds)) == list(range(80))
    assert (folds[0].tolist() == [*range(14), 70, 71]) == consecutive
    for test in folds:
        parts = split(LABELS, choose(Workload.SEMI, labels=16), test)
        assert np.bincount(LABELS[test]).tolist() == np.bincount(LABELS[parts.train]).tolist() == [14, 2]
        assert sorted([*parts.train, *parts.unlabelled, *test]) == list(range(100))


def test_the_papers_recipe_takes_a_balanced_subset_and_holdout_0_takes_all():
    parts = split(LABELS, choose(Workload.SEMI, recipe=Recipe.PAPER))
    assert [np.bincount(LABELS[part]).tolist() for part in (parts.train, parts.held_out)] == [[8, 8], [2, 2]]
    assert len(parts.unlabelled) == 16
    assert len(split(LABELS, choose(Workload.SUPERVISED, holdout=0)).train) == 80


def test_a_test_folder_is_held_out_and_never_trains(tmp_path):
    write_photos(tmp_path / "train", 3), write_photos(tmp_path / "Testing", 1)
    photos = find_photos(tmp_path, unlabelled=False)
    parts = photos.split(choose(Workload.SUPERVISED))
    assert [photos.files[i].parts[-3] for i in (*parts.train, *parts.held_out)] == ["train"] * 6 + ["Testing"] * 2


def test_training_leaves_curves_history_and_tensorboard_events(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    history = read_csv(trained / "model/history.csv")
    assert [row["epoch"] for row in history] == ["1", "2", "3"] and history[-1]["balanced_accuracy"] == "1"
    losses = EventAccumulator(str(trained / "model/tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in losses] == pytest.approx([float(row["loss"]) for row in history], rel=1e-4)
    assert "balanced accuracy" in (trained / "model/curves.svg").read_text()
    assert not (trained / "model/checkpoint.npz").exists()


def test_evaluate_leaves_out_what_trained_even_if_it_was_renamed_or_saved_again(call, trained):
    shutil.copytree(trained / "data", "copy")
    for file in list(Path("copy/flooded").iterdir()):
        file.rename(file.with_stem(f"copy of {file.stem}"))
    for file in list(Path("copy/non-flooded").iterdir()):
        Image.open(file).resize((400, 300)).save(file.with_suffix(".jpg"))
        file.unlink()
    write_photos(Path("copy"), 2, first=5)
    report = json.loads(call("evaluate", trained / "model", "--data=copy", "--json"))
    assert (report["images"], report["f1"], report["baseline"]["accuracy"]) == (6, 1, 0.5)
    assert "without the 8" in report["scored"]


def test_predict_labels_files_and_folders_and_names_what_it_cannot_read(call, trained, capsys):
    write_image(Path("=new/a b é.JPG"), COLOURS["flooded"], size=(300, 400))
    write_image(Path("=new/mask/a_lab.png"))
    cut = write_image(Path("=new/cut.jpg"), size=(400, 300))
    cut.write_bytes(cut.read_bytes()[:-500])
    dry = write_image(Path("dry.tif"), COLOURS["non-flooded"])
    with pytest.raises(InputError, match="1 of 3 images"):
        call("predict", trained / "model", "=new", dry, "--out=out/floods.csv")
    assert "cut.jpg cannot be read" in capsys.readouterr().err
    rows = read_csv(Path("out/floods.csv"))
    labels = [(row["image"], row["label"]) for row in rows]
    assert labels == [("./=new/a b é.JPG", "flooded"), ("./=new/cut.jpg", ""), ("dry.tif", "non-flooded")]
    assert float(rows[0]["probability"]) > 0.5 > float(rows[2]["probability"])
    assert Image.open("out/floods-likeliest.jpg").getpixel((200, 200)) == pytest.approx(COLOURS["flooded"], abs=4)
    with pytest.raises(InputError, match="never overwritten"):
        call("predict", trained / "model", dry, "--out=out/floods.csv")


def test_a_model_of_format_1_still_knows_its_colours(call):
    """The fixture was trained as `trained` is. Never rewrite it."""
    write_photos(Path("data"), 1, first=9)
    call("predict", ROOT / "tests/fixtures/model-format-1", "data", "--out=out")
    assert [row["label"] for row in read_csv(Path("out/predictions.csv"))] == list(COLOURS)


def test_a_killed_training_resumes_to_the_weights_of_an_unbroken_one(call, cores):
    write_photos(Path("data"), 5)
    train = "train flood-supervised --data data --epochs 4 --passes 2 --batch 4"
    process = cores.start("gpuscale-model", *train.split(), "--out=broken")
    wait_until(Path("broken/checkpoint.npz").exists)
    process.kill()
    process.communicate()
    with pytest.raises(InputError, match="--resume"):
        call("evaluate broken --data data")
    with pytest.raises(InputError, match="began with epochs 4"):
        call("train flood-supervised --data data --out broken --resume --epochs 5")
    with pytest.raises(InputError, match="other data"):
        call("train flood-supervised --out broken --resume")
    assert "Epoch 1/4" not in call("train flood-supervised --data data --out broken --resume")
    call(train)
    (whole,) = Path("models").iterdir()
    resumed, unbroken = (dict(np.load(folder / saved.WEIGHTS)) for folder in (Path("broken"), whole))
    assert max(np.abs(resumed[name] - unbroken[name]).max() for name in unbroken) < 1e-4
    assert len(read_csv(Path("broken/history.csv"))) == 4


def test_cross_validation_scores_each_image_once(call):
    write_photos(Path("data"), 4)
    report = json.loads(
        call("cross-validate flood-supervised --data data --folds 2 --epochs 1 --passes 1 --batch 4 --json")
    )
    assert report["images"] == 8 and [fold["seed"] for fold in report["folds"]] == [0, 1]
    assert [sum(row.values()) for row in report["confusion"].values()] == [4, 4]


@pytest.mark.parametrize("network", ["simple", "resnet18"])
def test_the_other_networks_train_semi_supervised_and_load_again(call, imagenet, network):
    write_photos(Path("data"), 3)
    options = f"--data data --labels 2 --batch 2 --passes 1 --epochs 1 --network {network} --out model"
    call(f"train flood-semi {options}", *[f"--weights={imagenet}"] * (network == "resnet18"))
    assert 0 < float(read_csv(Path("model/history.csv"))[0]["loss"]) < 10
    assert json.loads(call("evaluate model --data data --json"))["images"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train roads --network simple", "Use unet or resnet18"),
        ("train flood-semi --max-blank 1", "is for the scenes of roads"),
        ("train flood-semi --width 8", "for the unet"),
        ("train flood-semi --holdout 20", "Use 0.2"),
        ("train flood-semi --resume", "needs the model's folder"),
        ("train flood-semi --network resnet18 --weights .", "Cannot read the weights"),
        ("cross-validate flood-supervised --folds 30", "one has 20"),
        ("train flood-semi --labels 2", "only one class"),
        ("evaluate .", "not a model's folder"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(call, words, message):
    with pytest.raises(InputError, match=message):
        call(words)
    assert not list(Path().iterdir())
