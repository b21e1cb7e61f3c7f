"""Each form of `--data` gives the same images, or a message that names the cause."""

import gzip
import io

import numpy as np
import pytest
from helpers import idx_bytes
from PIL import Image

from tinynet import datasets

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 4, 4), dtype="uint8")
IMAGES[:, 0, 0] = 0
LABELS = np.uint8([3, 10, 2] * 4)
HEADER = ["label", *(f"pixel{i}" for i in range(16))]
ROWS = [[label, *image.ravel()] for label, image in zip(LABELS, IMAGES)]


def assert_whole(examples, rows=slice(None), labels=LABELS):
    np.testing.assert_array_equal(examples.images, IMAGES[rows], strict=True)
    assert examples.labels.tolist() == [str(label) for label in labels[rows]]


def table(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


def load_text(text, folder):
    (folder / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return datasets.load(folder / "data.csv")


def last(rows):
    return [[*row[1:], row[0]] for row in rows]


def fractions(rows):
    return [[row[0], *(f"{value / 255:.6f}" for value in row[1:])] for row in rows]


TABLES = {
    "Kaggle": table([HEADER, *ROWS]),
    "1x1": table([["label", *(f"{r}x{c}" for r in range(1, 5) for c in range(1, 5))], *ROWS]),
    "no header": table(ROWS),
    "no header, label last": table(last(ROWS)),
    "Excel": "\ufeff" + table([HEADER, *ROWS], ";", "\r\n"),
    "Excel's hint": "sep=;\n" + table([HEADER, *ROWS], ";"),
    "tabs, old Mac": table([HEADER, *ROWS], "\t", "\r"),
    "blank rows": table([[], HEADER, [""] * 17, *ROWS[:5], [" "], *ROWS[5:], [""] * 17]),
    "title": table([["Digits, by class; 2026"], [], HEADER, *ROWS]),
    "padded title, no header": table([["Digits", *[""] * 16], *ROWS]),
    "Label last": table(last([[" LABEL ", *HEADER[1:]], *ROWS])),
    "another heading": table(last([["kind", *HEADER[1:]], *ROWS])),
    "label inside": table([[*row[1:6], row[0], *row[6:]] for row in [HEADER, *ROWS]]),
    "columns by alphabet": table(np.array([HEADER, *ROWS])[:, np.argsort(HEADER)]),
    "a further column": table([[*HEADER, "notes"], *([*row, "ok"] for row in ROWS)]),
    "quoted": table([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]]),
    "spaces": table([HEADER, *ROWS], ", "),
    "trailing delimiter": table([HEADER, *ROWS], end=",\n"),
    "pandas": table([["", "label", *range(16)], *([i, *row] for i, row in enumerate(ROWS))]),
    "pandas, numbered": table([range(17), *ROWS]),
    "savetxt": table([[f"{value:.18e}" for value in row] for row in ROWS]),
    "fractions": table([HEADER, *fractions(ROWS)]),
    "decimal commas": table(fractions(ROWS), ";").replace(".", ","),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_csv_as_people_save_it(name, tmp_path):
    dataset = load_text(TABLES[name], tmp_path)
    assert_whole(dataset.train)
    assert (dataset.class_names, dataset.test) == (["2", "3", "10"], None)


@pytest.mark.parametrize("order", [list, last])
def test_the_label_of_sorted_rows_is_found_without_a_header(order, tmp_path):
    rows = [[label, *ROWS[i % 12][1:]] for label in (0, 1, 2) for i in range(60)]
    examples = load_text(table(order(rows)), tmp_path).train
    assert examples.labels.tolist() == [str(row[0]) for row in rows]
    assert examples.images.reshape(-1, 16).tolist() == [row[1:] for row in rows]


@pytest.mark.parametrize("header", [[], [HEADER]])
@pytest.mark.parametrize("order", [list, last])
def test_labels_may_be_words(header, order, tmp_path):
    words = np.array(["y", "été", "a, b"] * 4)
    rows = [[f'"{word}"', *row[1:]] for word, row in zip(words, ROWS)]
    assert_whole(load_text(table(order(header + rows)), tmp_path).train, labels=words)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROWS[0][:-1], "line 8 has 16 columns, not 17"),
        ([*ROWS[0], 0], "line 8 has 18 columns"),
        ([*ROWS[0][:-1], ""], "line 8 has '' in column 17"),
        ([*ROWS[0][:-1], 256], "line 8 has '256' in column 17"),
        ([*ROWS[0][:-1], -1], "line 8 has '-1'"),
        ([*ROWS[0][:-1], "nan"], "line 8 has 'nan'"),
        (["", *ROWS[0][1:]], "line 8 has '' in column 1, not a label"),
        (["Total", *ROWS[0][1:]], "line 8 has 'Total'"),
        (HEADER, "line 8 has 'pixel0'"),
    ],
)
def test_a_bad_row_is_named(row, cause, tmp_path):
    with pytest.raises(ValueError, match=rf"data\.csv: {cause}"):
        load_text(table([HEADER, [], *ROWS[:5], row, *ROWS[5:]]), tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        (table([HEADER]), "no images|no rows"),
        (table(row[1:] for row in ROWS), "all pixels"),
        (table(row[:-2] for row in ROWS), "14 columns"),
        (table([ROWS[0][:6], *ROWS]), "line 1 has 6 columns"),
        ("cat,1,2,3,4\nCat,1,2,3,4", "line 2 has 'Cat' for a label, but an earlier line has 'cat'"),
        ("cat,1,2,3,4\nTotal,1,2,3,4", "line 2 has 'Total'"),
        ("200,1,2,3,4\n7,1,2,3,5", "first or last"),
        (table([HEADER, *ROWS]).encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_says_why(text, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load_text(text, tmp_path)


def test_a_folder_of_tables(tmp_path):
    (tmp_path / "mnist_train.csv").write_text(table(ROWS[:9]))
    (tmp_path / "mnist_test.csv").write_text(table(ROWS[9:]))
    assert_whole(datasets.load(tmp_path).test, slice(9, None))
    (tmp_path / "mnist_test.csv").write_text(table(row[1:] for row in [HEADER, *ROWS]))
    assert datasets.load(tmp_path).test is None  # a competition's test file has no labels


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (IMAGES, LABELS),
        (IMAGES.reshape(12, 16).astype(int), LABELS[:, None].astype(float)),
        (IMAGES[..., None] / 255, np.eye(11)[LABELS]),
        (IMAGES[:, None].astype("float32"), LABELS.astype("S")),
    ],
)
def test_npz(x, y, tmp_path):
    np.savez_compressed(
        tmp_path / "d.npz", x_train=x[:9], y_train=y[:9], x_test=x[9:], y_test=y[9:]
    )
    dataset = datasets.load(tmp_path / "d.npz")
    assert_whole(dataset.train, slice(9))
    assert_whole(dataset.test, slice(9, None))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": IMAGES}, r"\['a'\], not x_train"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES}, "y_test"),
        ({"x": IMAGES, "y": LABELS[1:]}, "not one label for each"),
        ({"x": IMAGES - 9.0, "y": LABELS}, "not within 0 to 255"),
        ({"x": IMAGES, "y": LABELS / 4}, "0.75"),
        ({"x": IMAGES, "y": LABELS * np.nan}, "nan"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES[:, :2], "y_test": LABELS}, "differ in shape"),
    ],
)
def test_a_bad_npz_says_why(arrays, cause, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        datasets.load(tmp_path / "d.npz")


def test_idx_with_a_prefix_and_no_test_part(tmp_path):
    (tmp_path / "letters-train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(IMAGES)))
    (tmp_path / "letters-train-labels.idx1-ubyte").write_bytes(idx_bytes(LABELS))
    dataset = datasets.load(tmp_path)
    assert_whole(dataset.train)
    assert dataset.test is None


def save_classes(folder, images, labels):
    for i, (image, label) in enumerate(zip(images, labels)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{i:02}.PNG")


def test_a_folder_for_each_class(tmp_path):
    words = np.repeat(["cat", "dog", "été"], 4)
    save_classes(tmp_path / "Training", IMAGES, words)
    save_classes(tmp_path / "test", IMAGES[:5], words[:5])
    for litter in ("cat/.DS_Store", "dog/Thumbs.db", "__MACOSX/._00.PNG", "labels.csv"):
        (tmp_path / "Training" / litter).parent.mkdir(exist_ok=True)
        (tmp_path / "Training" / litter).write_text("litter")
    dataset = datasets.load(tmp_path)
    assert_whole(dataset.train, labels=words)
    assert_whole(dataset.test, slice(5), words)
    assert_whole(datasets.load(tmp_path / "Training").train, labels=words)
    assert dataset.train.sources[4] == "dog/04.PNG"

    Image.new("RGB", (90, 70), "red").save(tmp_path / "test/cat/large.jpg")
    assert datasets.load(tmp_path).train.images.shape == (12, 4, 4, 3)
    Image.new("L", (4, 4)).save(file := io.BytesIO(), "PNG")
    (tmp_path / "test/cat/cut.png").write_bytes(file.getvalue()[:40])
    (tmp_path / "test/dog/empty.png").touch()
    with pytest.raises(ValueError, match=r"cut\.png.*empty\.png"):
        datasets.load(tmp_path)


def test_sorted_data_is_shuffled_and_each_class_is_held_out(tmp_path):
    labels = np.repeat([0, 1, 2], [50, 10, 2])
    np.savez(tmp_path / "d.npz", x=np.arange(62 * 4).reshape(62, 4), y=labels)
    train, test = datasets.load(tmp_path / "d.npz").split()
    assert sorted([*train.sources, *test.sources]) == list(range(62))
    assert np.bincount(test.indices(list("012"))).tolist() == [10, 2, 1]
    assert train.labels.tolist() != sorted(train.labels)
    assert (train.images[:, 0, 0] == 4 * train.sources).all()


def test_labels_are_matched_to_a_models_classes_by_name(tmp_path):
    examples = load_text(table(ROWS[:3]), tmp_path).train
    assert examples.indices(["1", "2", "3", "10"]).tolist() == [2, 3, 1]
    assert examples.indices(list("abcdefghijk")).tolist() == [3, 10, 2]
    with pytest.raises(ValueError, match="class '10'"):
        examples.indices(list("0123456789"))
