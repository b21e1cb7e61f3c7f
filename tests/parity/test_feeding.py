"""Data in: Keras's loaders and tinynet's, on the same made-up files."""

import functools
import hashlib
import io
import json
import os
import pickle
import sys
import zipfile

import numpy as np
import pytest
from helpers import assert_agree
from serving import picture_folders, serving, tarred

import tinynet as tn
from tinynet.datasets import hosted
from tinynet.preprocessing.image import ImageDataGenerator

ORIGIN, HASHES = hosted.ORIGIN, dict(hosted.HASHES)


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.tolist() == theirs.tolist()


@functools.cache
def hosted_files():
    rng = np.random.default_rng(0)

    def npz(**arrays):
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    def texts(n):
        rows = [rng.integers(1, 40, rng.integers(1, 12)).tolist() for _ in range(n)]
        return np.array(rows, object), rng.integers(5, size=n)

    def batches(folder, sizes, *keys):
        contents = {
            name: {b"data": rng.integers(256, size=(n, 3072), dtype="uint8")}
            | {key: rng.integers(10, size=n).tolist() for key in keys}
            for name, n in sizes.items()
        }
        return tarred({f"{folder}/{name}": pickle.dumps(each) for name, each in contents.items()})

    ten = {f"data_batch_{i}": 1 for i in (4, 2, 5, 1, 3)} | {"test_batch": 3}
    hundred = {"test": 2, "train": 4}, b"fine_labels", b"coarse_labels"
    return {
        "cifar-10-python.tar.gz": batches("cifar-10-batches-py", ten, b"labels"),
        "cifar-100-python.tar.gz": batches("cifar-100-python", *hundred),
        "imdb.npz": npz(
            **dict(zip(["x_train", "y_train", "x_test", "y_test"], texts(30) + texts(20)))
        ),
        "reuters.npz": npz(**dict(zip("xy", texts(43)))),
        "california_housing.npz": npz(x=rng.random((611, 8), "f"), y=rng.random(611, "f")),
        "boston_housing.npz": npz(x=rng.random((21, 13)), y=rng.random(21)),
        "imdb_word_index.json": json.dumps({"the": 1, "café": 2}).encode(),
        "reuters_word_index.json": json.dumps({"of": 2}).encode(),
    }


@pytest.fixture
def server(keras, monkeypatch, tmp_path):
    """Keras's loaders come here too, once their addresses and hashes are seen to be ours."""

    def get_file(fname, origin, file_hash, **others):
        name = origin.removeprefix(ORIGIN)
        assert HASHES[name] == file_hash
        others |= {"file_hash": hosted.HASHES[name], "cache_dir": tmp_path}
        return keras.utils.get_file(fname, server.url + name, **others)

    with serving(monkeypatch, tmp_path) as server:
        for name, content in hosted_files().items():
            server.files[name] = content
            kind = "md5" if len(HASHES[name]) == 32 else "sha256"
            monkeypatch.setitem(hosted.HASHES, name, hashlib.new(kind, content).hexdigest())
        for name, module in list(sys.modules.items()):
            if name.startswith("keras.src.datasets.") and hasattr(module, "get_file"):
                monkeypatch.setattr(module, "get_file", get_file)
        yield server


TEXTS = [
    {},
    {"num_words": 20, "skip_top": 5, "maxlen": 8, "seed": 1, "path": "mine.npz"},
    {"num_words": 30, "maxlen": 8, "start_char": None, "oov_char": None, "index_from": 0},
]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, each) for name in ("imdb", "reuters") for each in TEXTS),
        ("reuters", {"test_split": 0.35}),
        ("cifar100", {}),
        ("cifar100", {"label_mode": "coarse"}),
        ("california_housing", {}),
        ("california_housing", {"version": "small", "test_split": 0, "seed": 5}),
        ("boston_housing", {}),
    ],
)
def test_data_sets(name, arguments, keras, server):
    assert_same(*(getattr(k.datasets, name).load_data(**arguments) for k in (tn, keras)))
    assert len(server.requests) == 1  # they share a cache


def test_cifar10(keras, server):
    """Keras spreads the one image of each batch over 10,000 rows."""
    ours, ((x, y), test) = tn.datasets.cifar10.load_data(), keras.datasets.cifar10.load_data()
    assert_same(ours, [(x[::10_000], y[::10_000]), test])
    assert len(server.requests) == 1


def test_words_and_topics(keras, server):
    for name in ("imdb", "reuters"):
        ours, theirs = (getattr(k.datasets, name).get_word_index() for k in (tn, keras))
        assert ours == theirs
    assert tn.datasets.reuters.get_label_names() == keras.datasets.reuters.get_label_names()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("a.tar.gz", {}),
        ("a.tar.gz?raw=1", {"untar": True}),
        ("a.tar.gz", {"fname": "b", "untar": True, "cache_subdir": ""}),
        ("a.zip", {"fname": "b.v1.zip", "extract": True, "cache_subdir": "c/d"}),
        ("a.zip", {"extract": True, "archive_format": "zip"}),
    ],
)
def test_where_get_file_puts_things(name, arguments, keras, server, tmp_path):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("top/in.txt", "zipped")
        archive.mkdir("empty")
    server.files |= {"a.zip": zipped.getvalue(), "a.tar.gz": tarred({"./top/in.txt": b"tarred"})}

    def outcome(library):
        (home := tmp_path / library.__name__).mkdir()
        path = library.utils.get_file(origin=server.url + name, cache_dir=home, **arguments)
        files = {p.relative_to(home): p.is_file() and p.read_bytes() for p in home.rglob("*")}
        return path.removeprefix(str(home)), files

    assert outcome(tn) == outcome(keras)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return picture_folders(tmp_path_factory.mktemp("pets"), {"dog": 9, "Cat": 5, "ant": 6})


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"label_mode": "categorical", "crop_to_aspect_ratio": True, "batch_size": None},
        {"label_mode": "binary", "class_names": ["dog", "ant"], "pad_to_aspect_ratio": True},
        {"labels": None, "interpolation": "bicubic"},
        {"labels": [2, 0, 1, 1] * 5, "validation_split": 0.25, "subset": "validation"},
    ],
)
def test_image_dataset_from_directory(arguments, folder, keras):
    arguments = {"image_size": (9, 12), "batch_size": 8, "shuffle": False} | arguments
    ours, theirs = (k.utils.image_dataset_from_directory(folder, **arguments) for k in (tn, keras))
    assert (ours.class_names, len(ours)) == (theirs.class_names, len(theirs))
    assert ours.file_paths == list(map(os.path.normpath, theirs.file_paths))
    for a, b in zip(*(tn.nests.flatten(list(each)) for each in (ours, theirs)), strict=True):
        assert a.numpy().dtype == b.numpy().dtype
        assert_agree(a, b.numpy())


def test_a_shuffled_split_has_the_same_files(folder, keras):
    arguments = {"image_size": 4, "validation_split": 0.33, "subset": "both", "seed": 123}
    ours, theirs = (k.utils.image_dataset_from_directory(folder, **arguments) for k in (tn, keras))
    assert [part.file_paths for part in ours] == [part.file_paths for part in theirs]
    assert_same(next(iter(ours[1]))[1], next(iter(theirs[1]))[1])


@pytest.mark.parametrize("color_mode", ["rgb", "rgba", "grayscale"])
@pytest.mark.parametrize("resizing", [(), ((7, 4),), ((5, 9, 3), "bilinear", True)])
def test_loading_and_saving_a_picture(color_mode, resizing, folder, keras, tmp_path):
    def outcome(utils):
        x = utils.img_to_array(utils.load_img(folder / "dog/0.png", color_mode, *resizing))
        utils.save_img(tmp_path / "out.png", x / 300 - 1)
        return x, utils.array_to_img(x, scale=False), utils.load_img(tmp_path / "out.png")

    assert_same(outcome(tn.utils), outcome(keras.utils))


@pytest.fixture
def both(keras):
    from keras.src.legacy.preprocessing import image

    return lambda **settings: (ImageDataGenerator(**settings), image.ImageDataGenerator(**settings))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("fill_mode", ["nearest", "reflect"])
def test_the_same_parameters_change_an_image_alike(fill_mode, order, both, rng):
    ours, theirs = both(
        rotation_range=60,
        width_shift_range=0.2,
        height_shift_range=3,
        shear_range=25,
        zoom_range=0.3,
        channel_shift_range=0.2,
        horizontal_flip=True,
        vertical_flip=True,
        fill_mode=fill_mode,
        interpolation_order=order,
    )
    x = rng.random((20, 20, 3), "f")
    for seed in range(8):
        drawn = (ours, theirs)[seed % 2].get_random_transform(x.shape, seed)
        assert_agree(ours.apply_transform(x, drawn), theirs.apply_transform(x, drawn))


@pytest.mark.parametrize("brightness", [0.4, 1.7])
@pytest.mark.parametrize("offset", [0, -100])
def test_brightness_differs_only_by_rounding(brightness, offset, both, rng):
    x = rng.integers(256, size=(6, 6, 3)).astype("float32") + offset
    ours, theirs = (each.apply_transform(x, {"brightness": brightness}) for each in both())
    assert abs(ours - theirs).max() < 1 + brightness


@pytest.mark.filterwarnings("ignore:This ImageDataGenerator")
@pytest.mark.parametrize(
    "settings",
    [
        {"featurewise_std_normalization": True, "rescale": 1 / 255},
        {"samplewise_std_normalization": True, "preprocessing_function": np.sqrt},
        {"zca_whitening": True},
    ],
)
def test_standardizing_and_splitting(settings, both, rng):
    x, y = rng.integers(256, size=(90, 3, 2, 3), dtype="uint8"), np.arange(90) % 3

    def batches(generator):
        generator.fit(x)
        for subset in ("training", "validation"):
            flow = generator.flow(x, y, 32, False, subset=subset)
            yield from (each for _ in range(len(flow) + 1) for each in next(flow))

    for pair in zip(*map(batches, both(validation_split=0.25, **settings)), strict=True):
        assert_agree(*pair)


@pytest.mark.parametrize("class_mode", ["categorical", "binary", "sparse", "input", None])
@pytest.mark.parametrize("subset", ["training", "validation"])
def test_flow_from_directory(class_mode, subset, both, folder):
    arguments = {"class_mode": class_mode, "subset": subset, "shuffle": False, "batch_size": 4}
    generators = both(rescale=1 / 255, validation_split=0.3)
    ours, theirs = (each.flow_from_directory(folder, (6, 8), **arguments) for each in generators)
    names = "class_indices filenames filepaths samples n num_classes image_shape"
    for name in names.split():
        assert getattr(ours, name) == getattr(theirs, name)
    assert_same(*([flow.classes, *(flow[i] for i in range(len(flow)))] for flow in (ours, theirs)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"targets": np.arange(30.0), "sampling_rate": 3, "sequence_stride": 2, "batch_size": 4},
        {"targets": np.arange(39), "start_index": 7, "end_index": 20, "batch_size": None},
        {"targets": None},
    ],
)
def test_windows_of_a_series(arguments, keras, rng):
    arguments = {"data": rng.random((40, 2)), "sequence_length": 4} | arguments
    assert_same(*(list(k.utils.timeseries_dataset_from_array(**arguments)) for k in (tn, keras)))


@pytest.mark.parametrize("arguments", [(0.7,), (None, 3), (2, 0.5, True, 4)])
def test_split_dataset(arguments, keras, rng):
    data = rng.random((11, 2)), np.arange(11)
    assert_same(*([*map(list, k.utils.split_dataset(data, *arguments))] for k in (tn, keras)))
