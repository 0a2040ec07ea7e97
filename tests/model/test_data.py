import json
import os

import cv2
import numpy as np
import pytest
from PIL import Image

from gpuscale_model import cache, images
from gpuscale_model.flood.data import find_photos
from gpuscale_model.images import decode
from gpuscale_model.recipes import choose
from gpuscale_model.settings import InputError, Workload
from support import DATA, needs_data, write_image


def cached(path):
    out = np.empty((6, 8, 3), np.uint8)
    cache.ImageCache("test", [(path,)], lambda _: images.decode(path, (6, 8))).read(0, out)
    return out[0, 0].tolist()


@pytest.mark.parametrize(
    ("name", "mode"), [("a.JPG", "RGB"), ("a.png", "RGBA"), ("a.tiff", "RGB"), ("a.jpg", "CMYK"), ("é b.bmp", "RGB")]
)
def test_ordinary_files_decode_to_their_colour(tmp_path, name, mode):
    assert cached(write_image(tmp_path / name, mode=mode)) == pytest.approx([200, 100, 50], abs=3)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_are_scaled_and_a_sensors_twelve_do_not_become_black(tmp_path, name, channels):
    cv2.imwrite(tmp_path / name, np.full((30, 40, channels), 0x8000, np.uint16))
    assert cached(tmp_path / name) == [128] * 3
    cv2.imwrite(dark := tmp_path / f"dark-{name}", np.full((30, 40, channels), 4095, np.uint16))
    with pytest.raises(InputError, match=r"dark-a.*would be read as black"):
        cached(dark)


def test_a_dark_photograph_is_read(tmp_path):
    assert cached(write_image(tmp_path / "night.png", (3, 2, 1))) == [3, 2, 1]


def test_exif_rotation_is_applied(tmp_path):
    pixels, exif = np.zeros((6, 8, 3), np.uint8), Image.Exif()
    pixels[0, 0], exif[0x0112] = 255, 3  # Upside down.
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(decode(tmp_path / "a.png", (6, 8)), pixels[::-1, ::-1])


def test_a_truncated_image_is_named(tmp_path):
    path = write_image(tmp_path / "cut.jpg", size=(400, 300))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        cached(path)


def test_an_image_is_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(images, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    path = write_image(tmp_path / "a.bmp", (1, 2, 3))
    assert cached(path) == cached(path) == [1, 2, 3]
    assert len(decoded) == 1
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(write_image(path, (4, 5, 6)), ns=(before.st_atime_ns, before.st_mtime_ns))  # Same size, same date.
    assert cached(path) == [4, 5, 6]


def test_two_processes_can_build_one_cache(cores):
    for i in range(20):
        write_image(cores.folder / "d" / ("flooded" if i % 2 else "non-flooded") / f"{i}.png", (i, i, i))
    pair = [cores.start("gpuscale-model", "prepare", "flood-supervised", "--data=d", "--json") for _ in range(2)]
    assert [json.loads(process.communicate()[0])["samples"] for process in pair] == [16, 16]
    photos, out = find_photos(cores.folder / "d", unlabelled=False), np.empty((750, 1000, 3), np.uint8)
    decoded = photos.cache(choose(Workload.SUPERVISED))
    for index, file in enumerate(photos.files):
        decoded.read(index, out)
        assert (out == int(file.stem)).all()


def test_labels_come_from_folders_and_masks_and_hidden_files_are_left_out(tmp_path):
    names = ["T/Flooded/image/a.JPG", "T/non_flooded/b.png", "T/Unlabeled/image/c.jpg"]
    for name in [*names, "T/Flooded/mask/a_lab.png", "T/Flooded/image/._a.jpg", "Test/image/d.jpg"]:
        write_image(tmp_path / name)
    photos = find_photos(tmp_path, unlabelled=True)
    assert {file.stem: label for file, label in zip(photos.files, photos.labels, strict=True)} == {
        "a": 1,
        "b": 0,
        "c": -1,
    }


def test_images_that_are_left_out_are_named(tmp_path, capsys):
    for name in ["flooded/a.jpg", "non-flooded/b.jpg", "flooded 2/c.jpg"]:
        write_image(tmp_path / name)
    for name in ["d.HEIC", "notes.txt"]:
        (tmp_path / "flooded" / name).touch()
    assert len(find_photos(tmp_path, unlabelled=False).files) == 2
    named = [line.rpartition(": ")[2] for line in capsys.readouterr().err.splitlines()]
    assert named == [str(tmp_path / "flooded/d.HEIC"), str(tmp_path / "flooded 2/c.jpg")]


def test_a_missing_class_is_named(tmp_path):
    write_image(tmp_path / "flooded/a.jpg")
    with pytest.raises(InputError, match="non-flooded"):
        find_photos(tmp_path, unlabelled=False)


def test_a_link_back_to_a_parent_folder_counts_no_image_twice(tmp_path):
    write_image(tmp_path / "flooded/a.jpg")
    (write_image(tmp_path / "non-flooded/b.jpg").parent / "again").symlink_to(tmp_path)
    assert len(find_photos(tmp_path, unlabelled=False).files) == 2


def test_an_image_beyond_the_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="40 x 30 pixels; the limit is 1,000"):
        cached(write_image(tmp_path / "a.png"))


@needs_data
@pytest.mark.parametrize("level", ["", "Train", "Train/Labeled"])
def test_floodnet_has_its_published_counts_from_any_level(level):
    assert np.bincount(find_photos(DATA / "floodnet" / level, unlabelled=True).labels + 1).tolist() == [187, 347, 51]
