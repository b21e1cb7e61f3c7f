"""Downloads, folders of pictures and `ImageDataGenerator`: what Keras cannot be the oracle of."""

import hashlib
import io
import itertools
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import Spy
from PIL import Image
from serving import picture_folders, serving, tarred

import tinynet as tn
from tinynet import layers, utils
from tinynet.backend import setting
from tinynet.preprocessing.image import ImageDataGenerator


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        yield server


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if not path.is_dir())


# ---- Downloads


@pytest.mark.parametrize("kind", ["sha256", "md5"])
def test_a_file_is_fetched_again_only_if_it_is_damaged(kind, server):
    server.files["a.txt"] = b"whole"
    arguments = {
        "origin": server.url + "a.txt",
        "file_hash": hashlib.new(kind, b"whole").hexdigest(),
    }
    path = Path(utils.get_file(**arguments))
    assert (utils.get_file(**arguments), len(server.requests)) == (str(path), 1)
    path.write_text("who")
    assert Path(utils.get_file(**arguments)).read_text() == "whole"


@pytest.mark.parametrize(
    ("address", "file_hash", "cause"),
    [("half/a.txt", None, "Incomplete"), ("b.txt", None, "404"), ("a.txt", "0" * 64, "hash")],
)
def test_a_failed_download_changes_nothing(address, file_hash, cause, server, tmp_path):
    server.files["a.txt"] = b"earlier"
    path = Path(utils.get_file("kept", server.url + "a.txt"))
    server.files["a.txt"] = b"later"
    with pytest.raises(OSError, match=f"Could not download.*{cause}.*Put it at .*kept"):
        utils.get_file("kept", server.url + address, file_hash=file_hash, force_download=True)
    assert (files_in(tmp_path), path.read_text()) == (["kept"], "earlier")


@pytest.mark.parametrize(
    "arguments",
    [{"fname": "../a"}, {"fname": ".."}, {"fname": "."}, {}, {"fname": "a", "file_hash": "0"}],
)
def test_bad_names_and_hashes_are_refused_at_once(arguments, server):
    with pytest.raises(ValueError, match=r"fname must|hash"):
        utils.get_file(origin=server.url, **arguments)
    assert not server.requests


def test_no_archive_writes_outside_its_folder(server, tmp_path):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("../../out", "x")
    for content in [
        zipped.getvalue(),
        tarred({"first": b"x", "a/../../../out": b"x"}),
        tarred({str(tmp_path / "out"): b"x"}),
        tarred({"up": (tarfile.SYMTYPE, str(tmp_path)), "up/out": b"x"}),
        tarred({"up": (tarfile.LNKTYPE, "../a_archive")}),
        tarred({"loop": (tarfile.SYMTYPE, "loop")}),
        tarred({"pipe": (tarfile.FIFOTYPE, "")}),
        tarred({"first": b"x", "cut": np.random.default_rng(0).bytes(30_000)})[:20_000],
        b"<html>Sign in</html>",
    ]:
        server.files["a"] = content
        with pytest.raises(ValueError, match="Cannot unpack"):
            utils.get_file(origin=server.url + "a", extract=True, force_download=True)
        assert files_in(tmp_path) == ["a_archive"]


def test_unpacking_again_restores_files_and_keeps_others(tmp_path):
    links = {"top/soft": (tarfile.SYMTYPE, "in/a"), "hard": (tarfile.LNKTYPE, "top/in/a")}
    (source := tmp_path / "a b.tgz").write_bytes(tarred({"top/in/a": b"text"} | links))
    arguments = {"fname": "a", "origin": source.as_uri(), "untar": True, "cache_dir": tmp_path}
    folder = Path(utils.get_file(**arguments))
    shutil.rmtree(folder / "top/in")
    (folder / "top/mine").write_text("mine")
    utils.get_file(**arguments)
    assert files_in(folder) == ["a", "hard", "mine", "soft"]
    assert (folder / "top/soft").read_text() == (folder / "hard").read_text() == "text"


@pytest.mark.parametrize(
    ("name", "file", "cached_as"),
    [
        ("cifar100", "cifar-100-python.tar.gz", "cifar-100-python-target_archive"),
        ("imdb", "imdb.npz", "imdb.npz"),
    ],
)
def test_nothing_is_unpickled_unless_its_hash_matches(name, file, cached_as, server, tmp_path):
    class Telltale:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    np.savez(npz := io.BytesIO(), x_train=np.array([Telltale()]))
    content = npz.getvalue() if name == "imdb" else tarred({"c/train": pickle.dumps(Telltale())})
    server.files[file] = content
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / cached_as).write_bytes(content)
    with pytest.raises(OSError, match="hash differs"):
        getattr(tn.datasets, name).load_data()
    assert files_in(tmp_path) == [cached_as]


# ---- Pictures


@pytest.fixture
def folder(tmp_path):
    return picture_folders(tmp_path, {"a": 7, "b": 6})


def pixels(path):
    return utils.img_to_array(utils.load_img(path))


def test_a_photo_is_upright_and_16_bits_are_not_clipped(tmp_path, rng):
    x = rng.integers(256, size=(3, 5), dtype="uint8")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(x)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(x.astype("uint16") * 257).save(tmp_path / "deep.png")
    [batch] = utils.image_dataset_from_directory(tmp_path, None, image_size=(3, 5))
    for image in (*batch.numpy(), *map(pixels, tmp_path.iterdir())):
        np.testing.assert_array_equal(image[..., 1], x)


def test_pixels_out_of_range_do_not_wrap():
    picture = utils.array_to_img([[[-1, 256, 7]]], scale=False)
    assert picture.getpixel((0, 0)) == (0, 255, 7)


def test_litter_is_skipped_and_a_damaged_picture_is_named(folder):
    for litter in (".ipynb_checkpoints/0.png", "__MACOSX/a/._0.png", "a/._0.png", "b/.old/0.png"):
        (folder / litter).parent.mkdir(parents=True, exist_ok=True)
        (folder / litter).write_text("litter")
    (folder / "b/0.png").write_bytes((folder / "b/0.png").read_bytes()[:90])
    dataset = utils.image_dataset_from_directory(folder, image_size=4)
    flow = ImageDataGenerator().flow_from_directory(folder, (4, 4))
    assert (dataset.class_names, len(dataset.file_paths)) == (["a", "b"], 13)
    assert (flow.class_indices, flow.samples) == ({"a": 0, "b": 1}, 13)
    for source in (dataset, flow):
        with pytest.raises(OSError, match=r"Cannot read .*b.0\.png"):
            next(iter(source))


def test_each_pass_has_a_new_order_and_the_right_labels(folder):
    dataset = utils.image_dataset_from_directory(folder, image_size=4, batch_size=None)
    plain = utils.image_dataset_from_directory(folder, image_size=4, shuffle=False).unbatch()
    first, second, expected = (
        [(x.numpy().sum(), int(y)) for x, y in each] for each in (dataset, dataset, plain)
    )
    assert first != second
    assert sorted(first) == sorted(second) == sorted(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"validation_split": 0.2, "subset": "training"}, "needs a seed"),
        ({"validation_split": 0.2}, "Give both"),
        ({"validation_split": 0.01, "subset": "both", "seed": 0}, "no pictures .* for validation"),
        ({"class_names": ["a", "c"]}, "'c' must name one of"),
        ({"class_names": ["a"], "label_mode": "binary"}, "needs 2 classes"),
        ({"labels": [1, 2]}, "13 numbers"),
        ({"labels": [1] * 12 + [2], "label_mode": "categorical"}, "from 0 to 1"),
    ],
)
def test_mistakes_in_reading_a_folder(arguments, message, folder):
    with pytest.raises(ValueError, match=message):
        utils.image_dataset_from_directory(folder, **arguments)


# ---- ImageDataGenerator


def places_of_a_dot(height=21, width=41, **settings):
    """Where a dot in the centre goes, as (down, right), in each of 300 draws."""
    x = np.zeros((300, height, width, 1), "float32")
    x[:, height // 2, width // 2] = 1
    moved = ImageDataGenerator(**settings).flow(x, batch_size=len(x))[0][..., 0]
    offsets = np.indices((height, width)) - np.reshape([height // 2, width // 2], (2, 1, 1))
    return np.einsum("nij,kij->kn", moved, offsets) / moved.sum((1, 2))


def test_shifts_follow_their_names_and_turns_keep_the_centre(backend):
    down, right = places_of_a_dot(width_shift_range=0.2)
    assert not down.any()
    assert 7 < -right.min() < 8.2
    assert 7 < right.max() < 8.2
    down, right = places_of_a_dot(height_shift_range=3, width_shift_range=[-5, 7])
    assert (set(down), set(right)) == ({-2, -1, 0, 1, 2}, {-7, -5, 5, 7})
    assert abs(places_of_a_dot(rotation_range=90, shear_range=20, zoom_range=0.2)).max() < 1e-4


def test_the_draws_are_independent_and_fill_their_ranges():
    ranges = {"rotation_range": 10, "shear_range": 5, "zoom_range": (0.5, 2), "vertical_flip": True}
    generator = ImageDataGenerator(**ranges, width_shift_range=2.0, height_shift_range=0.1)
    draws = [generator.get_random_transform((30, 9, 1)) for _ in range(500)]
    names = ["theta", "tx", "ty", "shear", "zx", "zy", "flip_vertical"]
    values = np.array([[each[name] for each in draws] for name in names])
    assert np.allclose(values.min(1), [-10, -2, -3, -5, 0.5, 0.5, 0], rtol=0.06)
    assert np.allclose(values.max(1), [10, 2, 3, 5, 2, 2, 1], rtol=0.06)
    assert abs(np.corrcoef(values) - np.eye(7)).max() < 0.2


def test_one_seed_moves_images_and_masks_alike_in_one_kernel(rng):
    x = rng.random((10, 12, 12, 3), "f")
    moves = {"rotation_range": 30, "zoom_range": 0.2, "horizontal_flip": True}
    images = ImageDataGenerator(**moves, brightness_range=(0.5, 0.5)).flow(x, batch_size=8, seed=1)
    masks = ImageDataGenerator(**moves).flow(x[..., :1], batch_size=8, seed=1)
    with tn.use_backend("numba"), setting(watcher=(spy := Spy())):
        for image, mask in itertools.islice(zip(images, masks), 5):
            np.testing.assert_allclose(2 * image[..., :1], mask, atol=1e-6)
    assert "affine_warp" in spy.kernels


def test_rows_stay_together_and_the_source_is_untouched(tmp_path):
    x = np.arange(10, dtype="float32").reshape(-1, 1, 1, 1) + np.zeros((2, 2, 1), "float32")
    ids = np.arange(10)
    generator = ImageDataGenerator(rescale=2, validation_split=0.2)
    options = {"subset": "training", "ignore_class_split": True, "save_to_dir": tmp_path}
    flow = generator.flow((x, ids), ids, 5, sample_weight=ids, **options)
    seen = []
    for (images, other), y, weights in itertools.islice(flow, 4):
        assert (images[:, 0, 0, 0] / 2).tolist() == [*other] == [*y] == [*weights]
        seen += [*y]
    assert sorted(seen[:8]) == sorted(seen[8:]) == [*range(2, 10)] != seen[:8] != seen[8:]
    assert (x.max(), len(files_in(tmp_path))) == (9, 16)


def test_a_model_trains_and_predicts_in_the_order_of_the_files(folder):
    model = tn.Sequential([tn.Input((4, 4, 3)), layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile("adam", "categorical_crossentropy")
    generator = ImageDataGenerator(rescale=1 / 255)
    flow = generator.flow_from_directory(folder, (4, 4), batch_size=5, shuffle=False)
    model.fit(flow, epochs=2, steps_per_epoch=2, validation_data=flow, verbose=0)
    assert model.optimizer.iterations == 4
    next(flow)
    x = np.concatenate([flow[i][0] for i in range(len(flow))])
    np.testing.assert_allclose(model.predict(flow, verbose=0), model(x).numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"featurewise_center": True}, {}, r"call its fit\(x\)"),
        ({"preprocessing_function": np.ndarray.sort}, {}, "must return the image"),
        ({"fill_mode": "mirror"}, {}, "Unknown fill_mode"),
        ({"interpolation_order": 3}, {}, "Unknown interpolation_order"),
        ({"brightness_range": 0.2}, {}, "must be a pair"),
        ({"data_format": "channels_first"}, {}, "does not support data_format"),
        ({}, {"x": np.ones((4, 2, 2))}, "gives grey ones a channel"),
        ({}, {"y": [1, 2]}, "4 images, but 2 rows"),
        ({}, {"subset": "validation"}, "no images for validation"),
        ({"validation_split": 0.5}, {"y": [0, 0, 1, 1], "subset": "training"}, "Shuffle the data"),
    ],
)
def test_mistakes_with_a_generator(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        next(ImageDataGenerator(**settings).flow(**{"x": np.ones((4, 2, 2, 1))} | arguments))


# ---- Other helpers


def test_shuffled_windows_keep_their_targets():
    series = np.arange(50)
    dataset = utils.timeseries_dataset_from_array(series, series[3:], 3, batch_size=8, shuffle=True)
    x, y = (np.concatenate(each) for each in zip(*dataset.as_numpy_iterator()))
    assert (y[:, None] - x == [3, 2, 1]).all()
    assert sorted(y) == [*range(3, 50)] != [*y]


@pytest.mark.parametrize("sizes", [(), (0,), (1.0,), (6, 6), (None, 11), (-1,)])
def test_impossible_splits(sizes):
    with pytest.raises(ValueError, match="Cannot split 10"):
        utils.split_dataset(np.arange(10), *sizes)


def test_a_progress_bar_shows_means_and_last_values(capsys):
    bar = utils.Progbar(4, stateful_metrics=["rate"])
    bar.add(3, [("loss", tn.Tensor(1.0)), ("rate", 5)])
    bar.add(1, [("loss", 3), ("rate", 7)])
    [line] = capsys.readouterr().out.strip().splitlines()
    assert "4/4" in line
    assert "loss=1.5, rate=7" in line
