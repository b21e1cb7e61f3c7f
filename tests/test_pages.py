"""Every digit of a page is found, in order, without the ruling and the table."""

import numpy as np
import pytest
from pages import PAPERS, page
from PIL import Image, ImageDraw
from redraw import drawn, photographed, picture

import tinynet as tn
from tinynet import pictures
from tinynet.pictures.variations import with_variations
from tinynet.recipes import RECIPES

DIGITS = list("0123456789")


@pytest.fixture(scope="module")
def mnist():
    return tn.datasets.mnist.load_data()


def which(images, candidates):
    """The candidate that each image is most like."""
    count = len(images)
    flat = np.reshape([*images, *candidates], (count + len(candidates), -1))
    return np.corrcoef(flat)[:count, count:].argmax(1).tolist()


def one_of_each(mnist):
    images, labels = mnist[1]
    return [images[labels == digit][0] for digit in range(10)]


def written(*placed, shape=(300, 600)):
    """Black on white, from (ink, top, left)."""
    sheet = np.zeros(shape)
    for ink, top, left in placed:
        sheet[top : top + len(ink), left : left + ink.shape[1]] += ink
    return picture(255 - 255 * sheet).convert("RGB")


@pytest.mark.parametrize("on_table", [False, True])
@pytest.mark.parametrize("kind", PAPERS)
def test_rows_are_read_in_order(kind, on_table, mnist, rng):
    digits = one_of_each(mnist)
    rows = [[digits[n] for n in row] for row in ([7, 2, 1, 0], [4, 3, 6, 8])]
    found = pictures.find(page(rows, kind, rng, on_table=on_table, is_pencil=False))
    assert found.text(which(found.images, digits)) == "7210\n4368"


@pytest.mark.parametrize("kind", ["ruled", "squared", "table", "comb"])
def test_blank_printed_paper_has_no_digit(kind, rng):
    with pytest.raises(ValueError, match="no digit found"):
        pictures.find(page([[None] * 4] * 3, kind, rng))


def test_boxes_are_in_the_full_photos_pixels(mnist, tmp_path):
    seven, two = (drawn(digit, 300) for digit in mnist[1][0][:2])
    photo = written((seven, 500, 700), (two, 520, 2500), shape=(1200, 4000))
    photo.save(tmp_path / "page.jpg")
    found = pictures.find(tmp_path / "page.jpg")
    assert found.size == (4000, 1200) != found.picture.size
    wanted = [(700, 500, 700 + seven.shape[1], 800), (2500, 520, 2500 + two.shape[1], 820)]
    np.testing.assert_allclose(found.boxes, wanted, atol=12)  # a faint fringe is no ink


def test_a_wide_gap_is_a_space_and_so_is_any_gap_between_words(mnist):
    ink = drawn(mnist[1][0][0], 60)
    found = pictures.find(written(*((ink, 50, left) for left in (20, 80, 240, 300))))
    assert found.text("1234") == "12 34"
    assert found.text(["ten", 2, 3, 4]) == "ten 2 3 4"


def sketch(*strokes, width=6):
    canvas = Image.new("RGB", (360, 240), "white")
    for stroke in strokes:
        ImageDraw.Draw(canvas).line(stroke, "black", width, "curve")
    return canvas


BOWL, UNDERLINE = (145, 120, 200, 130, 205, 190, 140, 200), (30, 121, 330, 121)
SKETCHES = {
    "a straight 1": ([(180, 8, 180, 232)], 1),
    "three straight 1s": ([(x, 20, x, 220) for x in (120, 180, 240)], 3),
    "a 7 along the top edge": ([(60, 4, 300, 4, 220, 234)], 1),
    "a 7 with a long bar": ([(60, 30, 300, 30, 200, 220)], 1),
    "a 4 of two strokes apart": ([(140, 30, 130, 130, 180, 130), (195, 30, 195, 220)], 1),
    "a 5 with its cap apart": ([(150, 50, *BOWL), (170, 35, 240, 30)], 1),
    "a 5 with its cap far off": ([(150, 60, *BOWL), (195, 50, 270, 40)], 1),
    "an underlined pair": ([(150, 60, 150, 120), (190, 60, 230, 60, 205, 120), UNDERLINE], 2),
}


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("name", SKETCHES)
def test_straight_strokes_are_writing(name, width):
    strokes, count = SKETCHES[name]
    boxes = np.array(pictures.find(sketch(*strokes, width=width)).boxes)
    points = np.concatenate(strokes[:2] if "underlined" in name else strokes).reshape(-1, 2)
    assert len(boxes) == count
    spanned = [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)]
    np.testing.assert_allclose(spanned, [*points.min(0), *points.max(0)], atol=width + 2)


def test_digits_that_touch_are_parted(mnist):
    digits = one_of_each(mnist)
    zero, six, eight = (drawn(digits[n], 80) for n in (0, 6, 8))
    touching = (zero, 100, 300), (zero, 100, 292 + zero.shape[1])
    found = pictures.find(written((six, 100, 100), (eight, 100, 200), *touching))
    assert which(found.images, digits) == [6, 8, 0, 0]


def test_clutter_is_refused(rng):
    scribble = sketch(rng.integers(20, 220, 120).tolist(), width=1)
    with pytest.raises(ValueError, match="Crop it closer"):
        pictures.find(scribble)


def filling(images, box, side):
    small = [Image.fromarray(i[4:24, 4:24]).resize((box, box), Image.BOX) for i in images]
    return np.pad(np.stack(small), [(0, 0), *[[(side - box) // 2] * 2] * 2])


@pytest.mark.parametrize(
    ("form", "box", "side"),
    [
        ("cropped-digit", 8, 8),
        ("cropped-digit", 16, 16),
        ("large-digit", 24, 28),
        ("digit", 10, 14),
    ],
)
def test_digits_of_other_sizes(form, box, side, mnist, rng, tmp_path):
    assert pictures.form_of(filling(mnist[0][0][:200], box, side)) == form
    digits = one_of_each(mnist)
    made = filling(digits, box, side)
    photos = (photographed(np.pad(drawn(digit, 100), 40), rng)[0] for digit in digits)
    seen = [pictures.find(photo, (side, side), form).images[0] for photo in photos]
    assert np.sum(np.equal(which(seen, made), range(10))) >= 9
    picture(made[3]).save(tmp_path / "made.png")
    np.testing.assert_array_equal(
        pictures.prepare(tmp_path / "made.png", (side,) * 2, form), made[3]
    )


def test_scikit_learns_digits_fill_their_frame(mnist):
    images = pytest.importorskip("sklearn.datasets").load_digits().images
    assert pictures.form_of(np.uint8(images * 255 / 16)) == "full-digit"
    seen = pictures.find(written((drawn(mnist[1][0][0], 99), 9, 9)), (8, 8), "full-digit").images[0]
    assert seen[0].max() > 128 < seen[-1].max()


def test_variations_add_the_strokes_that_mnist_lacks():
    one = np.zeros((1, 28, 28), np.uint8)
    one[:, 4:24, 13:16] = 255
    ones, labels = one.repeat(400, 0), np.ones(400, int)

    def ink_in_variations(names):
        tn.utils.set_random_seed(0)
        images, new_labels = with_variations(ones, labels, names, 1)
        np.testing.assert_array_equal(images[:400], ones)
        assert set(new_labels) == {1}
        return images[400:].mean()

    # A hook is half the stem's length on average, and most 1s get one.
    assert ink_in_variations(DIGITS) > 1.2 * ink_in_variations(list("abcdefghij"))


def test_variations_follow_the_seed_and_leave_test_images_alone(mnist):
    split, recipe = tuple(each[:300] for each in mnist[0]), RECIPES["handwriting"]
    runs = []
    for seed in (1, 1, 2):
        tn.utils.set_random_seed(seed)
        runs.append(recipe.prepare(split, 10, DIGITS)[0][:])
    assert np.array_equal(runs[0], runs[1]) and not np.array_equal(runs[0], runs[2])
    assert len(runs[0]) == 300 * (1 + recipe.variations)
    assert len(recipe.prepare(split)[0]) == 300


@pytest.mark.slow
def test_the_handwriting_recipe_reads_mnist_and_photos(mnist, rng):
    tn.utils.set_random_seed(0)
    recipe, (images, labels) = RECIPES["handwriting"], mnist[1]
    x, y = recipe.prepare(mnist[0], 10, DIGITS)
    model = recipe.build(x.shape[1:], 10, recipe.epochs * -(-len(x) // recipe.batch_size))
    model.fit(x, y, recipe.batch_size, recipe.epochs, verbose=0)

    def classify(seen):
        return model.predict(seen[..., None] / 255, verbose=0).argmax(1)

    assert np.mean(classify(images) == labels) >= 0.993
    for kind in PAPERS:
        right = []
        for chosen in rng.integers(len(images), size=(40, 2, 5)):
            photo = page(images[chosen], kind, rng, on_table=rng.random() < 0.5)
            found = classify(pictures.find(photo).images)
            # A page with a digit too many or too few counts as wholly wrong.
            right.append(np.mean(found == labels[chosen].ravel()) if len(found) == 10 else 0)
        print(f"RESULT {kind}: {np.mean(right):.1%}")
        assert np.mean(right) > 0.8
