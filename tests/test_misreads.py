"""Files that could be misread without a word: each gives the right values, or names the cause."""

import io
import sys

import numpy as np
import pytest
from helpers import idx_bytes
from PIL import Image

from tinynet import datasets, pictures
from tinynet.datasets import table
from tinynet.datasets.classes import CLOTHES, places_of


@pytest.fixture(scope="module")
def sample(digits):
    return np.rint(digits[0][:300, ..., 0] * 255).astype(np.uint8), digits[1][:300]


def through(path, images, labels, header=""):
    if path.suffix == ".npz":
        np.savez(path, x=images, y=labels)
    else:
        rows = np.column_stack([labels, images.reshape(len(images), -1)])
        np.savetxt(path, rows, "%.7g", ",", header=header, comments="")
    return datasets.load(path).train


def with_one(images, value):
    images.flat[np.argmax(images)] = value
    return images


SCALINGS = {
    "0 to 1": lambda x: x / 255,
    "one a hair above 1": lambda x: with_one(x / 255, 1.0001),
    "overshot by resizing": lambda x: np.select(
        [x == 255, x == 0], [1.1, -0.002 * x.cumsum(2) % -0.1], x / 255
    ),
    "one a hair above 255": lambda x: with_one(x * 1.0, 255.2),
    "-1 to 1": lambda x: x / 127.5 - 1,
    "-0.5 to 0.5": lambda x: x / 255 - 0.5,
    "standardised": lambda x: (x / 255 - 0.1307) / 0.3081,
    "signed bytes": lambda x: x - 128.0,
    "16 bits": lambda x: x * 257.0,
}


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
@pytest.mark.parametrize("name", SCALINGS)
def test_every_usual_range_gives_the_same_bytes(name, suffix, sample, tmp_path):
    images, labels = sample[0][:40], sample[1][:40]
    examples = through(tmp_path / f"d{suffix}", SCALINGS[name](images), labels)
    np.testing.assert_array_equal(examples.images, images, strict=True)


@pytest.mark.parametrize("white", [15, 16, 100])
def test_few_levels_are_brightened_and_can_be_had_back(white, sample, tmp_path):
    levels = np.rint(sample[0] / 255 * white).astype(np.uint8)
    examples = through(tmp_path / "d.npz", levels, sample[1])
    assert np.abs(examples.images.astype(int) * white - levels.astype(int) * 255).max() <= white / 2
    np.testing.assert_array_equal(examples.as_stored().images, levels, strict=True)


@pytest.mark.parametrize(
    ("scaled", "cause"),
    [
        (lambda x: with_one(x / 255, 7), "has the value 7, not a pixel from 0 to 1"),
        (lambda x: with_one(x // 16, 160), "has the value 160, not a pixel from 0 to 16"),
        (lambda x: with_one(x * 1.0, 2555), "has the value 2555, not a pixel from 0 to 255"),
        (lambda x: with_one(x * 1.0, np.inf), "has the value inf"),
        (lambda x: (x - x.mean(0)) / (x.std(0) + 1e-9), "standardised"),
    ],
)
def test_a_range_that_cannot_be_known_is_refused(scaled, cause, sample, tmp_path):
    with pytest.raises(ValueError, match=cause):
        through(tmp_path / "d.npz", scaled(sample[0]), sample[1])


def test_a_label_comes_last_after_signed_pixels(sample, tmp_path):
    rows = np.column_stack([sample[0][:40].reshape(40, -1) / 127.5 - 1, sample[1][:40]])
    np.savetxt(tmp_path / "d.csv", rows, "%.5f", ",")
    examples = datasets.load(tmp_path / "d.csv").train
    np.testing.assert_array_equal(examples.images, sample[0][:40])
    assert examples.labels.astype(int).tolist() == sample[1][:40].tolist()


@pytest.mark.parametrize(
    ("name", "is_transposed", "first_label"),
    [
        ("emnist-digits-train.csv", True, 0),
        ("emnist-letters-train.csv", True, 1),
        ("renamed.npz", True, 0),
        ("emnist-mended.csv", False, 0),
        ("signlanguagemnist.csv", False, 1),
    ],
)
def test_transposed_digits_come_out_upright(name, is_transposed, first_label, sample, tmp_path):
    images = sample[0].swapaxes(1, 2) if is_transposed else sample[0]
    examples = through(tmp_path / name, images, sample[1] + first_label)
    np.testing.assert_array_equal(examples.images, sample[0])
    np.testing.assert_array_equal(examples.as_stored().images, images)


def test_both_parts_of_emnist_are_turned(sample, tmp_path):
    for part in ("train", "test"):
        files = {"images-idx3": sample[0].swapaxes(1, 2), "labels-idx1": sample[1] + 1}
        for kind, values in files.items():
            (tmp_path / f"emnist-letters-{part}-{kind}-ubyte").write_bytes(idx_bytes(values))
    dataset = datasets.load(tmp_path)
    np.testing.assert_array_equal([dataset.train.images, dataset.test.images], [sample[0]] * 2)


def test_a_class_of_level_bars_is_not_a_transposed_one(tmp_path):
    images = np.zeros((10, 28, 28), np.uint8)
    for i in range(10):
        images[i, 2 * i + 4 : 2 * i + 6, 4:24] = 255
    np.testing.assert_array_equal(through(tmp_path / "d.npz", images, range(10)).images, images)


@pytest.mark.parametrize(
    ("name", "columns", "step", "header"),
    [
        ("iris.csv", 4, 0.1, "class,sepal length,sepal width,petal length,petal width"),
        ("iris.csv", 4, 0.1, ""),
        ("iris.npz", 4, 0.1, ""),
        ("scores.csv", 9, 1, ""),
        ("beans.csv", 16, 1, ",".join(["class", *"abcdefghijklmnop"])),
    ],
)
def test_measurements_are_not_images(name, columns, step, header, rng, tmp_path):
    rows = rng.integers(1, 80, (30, columns)) * step
    with pytest.raises(ValueError, match=f"{columns} columns look like measurements"):
        through(tmp_path / name, rows, np.arange(30) % 3, header)


def test_labels_that_look_alike_are_one_class(tmp_path):
    labels = ["ankle boot", "ankle\xa0boot", "ankle  boot\u200b", "été", "e\u0301te\u0301"]
    (tmp_path / "d.csv").write_text("".join(f"{x}{',0' * 16}\n" for x in labels), "utf-8")
    assert datasets.load(tmp_path / "d.csv").class_names == ["ankle boot", "été"]


def test_a_label_finds_its_class_whatever_the_order():
    names = sorted(CLOTHES)
    found = places_of(["0", "9", "t-shirt_top", "Ankle_Boot"], names)
    assert [names[i] for i in found] == ["T-shirt/top", "Ankle boot"] * 2
    assert places_of(["0", "1", "2"], ["One", "Zero"]) == [1, 0, -1]
    assert places_of(["a", "A", "B"], ["A", "a", "b"]) == [1, 0, -1]


@pytest.mark.parametrize("first", ["", "id,", "label,"])
def test_images_from_a_table_need_no_labels(first, sample, tmp_path):
    rows = sample[0][:3].reshape(3, -1)
    rows = np.column_stack([range(3), rows]) if first else rows
    header = first + ",".join(f"pixel{i}" for i in range(784))
    np.savetxt(tmp_path / "test.csv", rows, "%d", ",", header=header, comments="")
    np.testing.assert_array_equal(table.read_images(tmp_path / "test.csv"), sample[0][:3])


RAMP = np.arange(256).reshape(16, 16)


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file


@pytest.mark.parametrize(
    "pixels",
    [
        np.float32(RAMP / 255),
        np.float32(RAMP / 255 * 1.0001),
        np.float32(RAMP),
        np.float32(RAMP / 127.5 - 1),
        np.int32(RAMP),
        np.int32(RAMP * 257),
        np.int32(RAMP / 255 * (2**31 - 1)),
        np.uint16(RAMP),
        np.uint16(RAMP / 255 * 4095),
        np.uint16(RAMP * 257),
    ],
)
def test_a_deep_tiff_keeps_its_greys(pixels):
    picture = pictures.read(saved(Image.fromarray(pixels), "TIFF"))
    np.testing.assert_array_equal(picture.convert("L"), RAMP)


def test_a_picture_with_a_nan_is_refused():
    with pytest.raises(ValueError, match=r"scan\.tif.*NaN"):
        pictures.read(saved(Image.new("F", (4, 4), np.nan), "TIFF"), "scan.tif")


@pytest.mark.parametrize("size", [(4032, 3024), (4160, 3120), (2900, 200)])
def test_a_photo_is_upright_and_large_enough_for_a_page(size):
    (exif := Image.Exif())[0x112] = 6
    picture = pictures.read(saved(Image.new("L", size), "JPEG", exif=exif))
    assert picture.info["full_size"] == size[::-1]
    assert picture.width < picture.height
    assert 1500 <= picture.height <= 2048


def test_heic_is_read_upright_or_its_extra_is_named(monkeypatch):
    pytest.importorskip("pillow_heif").register_heif_opener()
    (exif := Image.Exif())[0x112] = 6
    (photo := Image.new("RGB", (96, 64))).paste("white", (0, 0, 32, 64))
    picture = pictures.read(file := saved(photo, "HEIF", exif=exif.tobytes()))
    assert picture.size == picture.info["full_size"] == (64, 96)
    assert np.asarray(picture)[:24].min() > 240 > 15 > np.asarray(picture)[40:].max()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r'IMG\.HEIC.*pip install "\.\[heic\]"'):
        pictures.read(file, "IMG.HEIC")
