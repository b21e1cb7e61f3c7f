"""Pictures are brought to the form of the training images."""

import contextlib

import numpy as np
import pytest
from PIL import Image
from redraw import WAYS, anywhere, drawn, photographed, picture, redraw

import tinynet as tn
from tinynet import pictures
from tinynet.recipes import RECIPES


@pytest.fixture(scope="module")
def mnist():
    return tn.datasets.mnist.load_data()


@pytest.fixture(scope="module")
def classify(mnist):
    """A dense network, which forgives a misplaced digit less than a convolutional one."""
    tn.utils.set_random_seed(0)
    model = (recipe := RECIPES["mnist-mlp"]).build((784,))
    model.fit(*recipe.prepare(mnist[0]), 128, 5, verbose=0)
    return lambda images: model.predict(np.reshape(images, (-1, 784)) / 255, verbose=0).argmax(1)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_redrawn_digits_stay_within_two_points(way, mnist, classify, rng, tmp_path):
    count = 2000
    images, labels = (each[:count] for each in mnist[1])
    seen = {}
    for i, digit in enumerate(images):
        with contextlib.suppress(ValueError):  # a refusal counts as a mistake
            seen[i] = pictures.prepare(redraw(way, digit, rng, tmp_path / "digit"))
    before = np.sum(classify(images) == labels)
    after = np.sum(classify(list(seen.values())) == labels[list(seen)])
    print(f"RESULT {way}: {after / count:.2%} against {before / count:.2%}")
    assert after >= before - 0.02 * count


def likeness(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("way", WAYS)
def test_redrawn_digits_come_back_as_they_were(way, mnist, rng, tmp_path):
    digits = mnist[1][0][:40]
    seen = [pictures.prepare(redraw(way, digit, rng, tmp_path / "digit")) for digit in digits]
    # The median, as a centre that rounds the other way costs 0.2. A thin pen loses some shape.
    assert np.median(list(map(likeness, seen, digits))) > (0.85 if "thin" in way else 0.93)


def on_rounded_paper(ink):
    alpha = np.full(ink.shape, 255)
    alpha[:9, :9] = alpha[-9:, -9:] = 0
    return Image.merge("LA", [picture(255 - 255 * ink), picture(alpha)])


def with_specks(ink):
    ink = np.pad(ink, 150)
    ink[5:8, 5:8] = ink[-9:-6, 40:42] = 1
    return picture(255 - 255 * ink)


OTHER_WAYS = {
    "16 bits": lambda ink: Image.fromarray(np.uint16(60000 - 50000 * ink)),
    "palette": lambda ink: picture(255 - 255 * ink).quantize(16),
    "one bit": lambda ink: Image.fromarray(ink < 0.5),
    "blue ink": lambda ink: picture(255 - ink[..., None] * [230, 200, 60]),
    "pencil": lambda ink: picture(240 - 50 * ink),
    "chalk": lambda ink: picture([60, 110, 80] + ink[..., None] * 140),
    "white on clear": lambda ink: Image.merge("LA", [picture(255 + 0 * ink), picture(255 * ink)]),
    "clear corners": on_rounded_paper,
    "specks": with_specks,
}


@pytest.mark.parametrize("way", OTHER_WAYS)
def test_other_kinds_of_picture(way, mnist, tmp_path):
    for digit in mnist[1][0][:5]:
        OTHER_WAYS[way](np.pad(drawn(digit, 100), 30)).save(tmp_path / "digit.png")
        assert likeness(pictures.prepare(tmp_path / "digit.png"), digit) > 0.9


def test_a_phones_full_resolution(mnist, rng, tmp_path):
    digit = mnist[1][0][0]
    photo, options = photographed(anywhere(digit, rng), rng)
    photo.resize([n * 4000 // max(photo.size) for n in photo.size]).save(tmp_path / "p", **options)
    assert likeness(pictures.prepare(tmp_path / "p"), digit) > 0.85


def test_a_blank_page_has_no_digit(rng, tmp_path):
    dust = np.full((600, 800), 255)
    dust[50:53, 60:63] = 0
    pages = [(picture(np.full((28, 28), level)), {}) for level in (0, 128, 255)]
    pages += [(Image.new("RGBA", (99, 99)), {}), (Image.new("L", (1, 1)), {}), (picture(dust), {})]
    pages += [(picture(rng.normal(180, noise, (300, 400))), {}) for noise in (3, 8, 15)]
    pages += [photographed(np.zeros((300, 400)), rng) for _ in range(40)]
    for page, options in pages:
        page.save(tmp_path / "page.png", **options)
        with pytest.raises(ValueError, match=r"page\.png: no digit found"):
            pictures.prepare(tmp_path / "page.png")


def test_the_form_is_told_from_the_training_images(mnist, rng):
    digits = mnist[1][0]
    assert pictures.form_of(digits) == "digit"
    assert pictures.form_of(digits[:, 2:]) == "plain"
    assert pictures.form_of(255 - digits) == pictures.form_of(np.roll(digits, 4, 1)) == "plain"


@pytest.mark.skipif(not tn.datasets.fashion_mnist.DEBIAN_FOLDER.exists(), reason="needs the data")
def test_clothes_are_prepared_as_fashion_mnists_were(tmp_path):
    images = tn.datasets.fashion_mnist.load_data()[1][0]
    assert pictures.form_of(images) == "cutout"
    scores = []
    for image in images[:40]:
        picture(image).save(path := tmp_path / "item.png")
        np.testing.assert_array_equal(pictures.prepare(path, form="cutout"), image)
        picture(255 - np.pad(image, [(9, 3), (20, 5)])).resize((265, 200)).save(path)
        scores.append(likeness(pictures.prepare(path, form="cutout"), image))
    assert np.mean(scores) > 0.9


def test_a_plain_picture_is_only_scaled(tmp_path):
    Image.new("RGB", (50, 70), (200, 30, 90)).save(tmp_path / "p.png")
    colour = pictures.prepare(tmp_path / "p.png", (8, 6, 3), "plain")
    np.testing.assert_array_equal(colour, np.broadcast_to([200, 30, 90], (8, 6, 3)))
