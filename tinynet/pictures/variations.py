"""MNIST's digits as other hands write them. Its writers were Americans with much the same pen.

Images here are float32 from 0 to 1, of shape (n, side, side). A point is row + column * 1j.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from tinynet import seeds
from tinynet.pictures.forms import BOX, FRAME

GROUP = 100  # images that are bent alike, which is what makes bending cheap
GRID = np.arange(FRAME, dtype=np.float32)
PLACES = (GRID[:, None] + 1j * GRID).astype(np.complex64)


def with_variations(
    images: np.ndarray, labels: np.ndarray, names: Sequence[str], copies: int
) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images of 28x28 and their labels, followed by `copies` variations of each."""
    rng = np.random.default_rng(seeds.next_seed())
    count = len(images)
    order = np.concatenate([np.arange(count), *(rng.permutation(count) for _ in range(copies))])
    all_images, all_labels = images[order], labels[order]
    varied, old_labels, new_labels = all_images[count:], labels[order[count:]], all_labels[count:]
    for name, share, habit, reads_as in HABITS:
        if name in names and reads_as in names:
            is_chosen = (old_labels == names.index(name)) & (rng.random(len(varied)) < share)
            varied[is_chosen] = as_bytes(habit(varied[is_chosen] / np.float32(255), rng))
            new_labels[is_chosen] = names.index(reads_as)
    size = min(GROUP, 1 + count // GROUP)
    for start in range(0, len(varied), size):
        group = varied[start : start + size]
        group[...] = as_bytes(with_another_pen(refitted(bent(group / np.float32(255), rng)), rng))
    return all_images, all_labels


def as_bytes(images: np.ndarray) -> np.ndarray:
    return (255 * np.clip(images, 0, 1) + 0.5).astype(np.uint8)


def ends(has_ink: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last true place in each row."""
    return has_ink.argmax(1), FRAME - 1 - has_ink[:, ::-1].argmax(1)


def stem(images: np.ndarray, share: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle of the ink at a share of the way down, and the pen's width there."""
    top, bottom = ends(images.max(2) > 0.5)
    row = np.rint(top + share * (bottom - top)).astype(int)
    across = images[np.arange(len(images)), row]
    width = across.sum(1) + 1e-6
    return row + 1j * (across @ GRID) / width, np.clip(0.8 * width, 1.5, 3.2)


def stroked(images: np.ndarray, start: np.ndarray, way: np.ndarray, pen: np.ndarray) -> np.ndarray:
    """Each image with one more straight stroke, from `start` to `start + way`."""
    start, way = (each.astype(np.complex64)[:, None, None] for each in (start, way))
    along = np.clip(((PLACES - start) / way).real, 0, 1)
    distance = np.abs(PLACES - start - along * way)
    return np.maximum(images, pen.astype(np.float32)[:, None, None] / 2 + 0.5 - distance)


def hooked(images: np.ndarray, rng: Generator) -> np.ndarray:
    """A 1 that begins with an upstroke, as in most of Europe."""
    (top, _), (_, pen), (bottom, _) = (stem(images, share) for share in (0.05, 0.5, 0.95))
    length = rng.uniform(0.25, 0.85, len(images))
    # Only a short hook may be near level: a long one would make a 7.
    lean = np.angle(bottom - top + 1e-6)
    angle = np.maximum(lean - rng.uniform(0.45, 0.95, len(images)), -1.35 + 0.45 * length)
    return stroked(images, top, BOX * length * np.exp(1j * angle), pen)


def footed(images: np.ndarray, rng: Generator) -> np.ndarray:
    """A hooked 1 that stands on a bar."""
    (foot, _), (_, pen) = stem(images, 0.95), stem(images, 0.5)
    way = 1j * rng.uniform(7, 18, len(images)) * np.exp(1j * rng.normal(0, 0.1, len(images)))
    return stroked(images, foot - rng.uniform(0.35, 0.6, len(images)) * way, way, pen)


def crossed(images: np.ndarray, rng: Generator) -> np.ndarray:
    """A 7 with a bar through its stem."""
    (middle, _), (_, pen) = stem(images, rng.uniform(0.42, 0.65, len(images))), stem(images, 0.8)
    way = 1j * rng.uniform(7, 18, len(images)) * np.exp(1j * rng.normal(0.12, 0.17, len(images)))
    return stroked(images, middle - rng.uniform(0.35, 0.65, len(images)) * way, way, pen)


def tailed(images: np.ndarray, rng: Generator) -> np.ndarray:
    """A 9 whose stem swings out to the left, in two strokes."""
    (foot, _), (_, pen) = stem(images, 0.95), stem(images, 0.8)
    angle, length = rng.uniform(-1.4, -0.8, len(images)), rng.uniform(2, 6, len(images))
    ways = [length * np.exp(1j * (angle - turn)) for turn in (0, rng.uniform(0.3, 1, len(images)))]
    return stroked(stroked(images, foot, ways[0], pen), foot + ways[0], ways[1], pen)


def roofed(images: np.ndarray, rng: Generator) -> np.ndarray:
    """A 6 that begins far to the right."""
    return upside_down(tailed(upside_down(images, rng), rng), rng)


def left_open(images: np.ndarray, rng: Generator) -> np.ndarray:
    """A loop whose ends do not meet: a gap somewhere in its upper part."""
    is_high = GRID[:, None] < 12
    places = (is_high * (images > 0.5) * rng.random(images.shape, np.float32)).reshape(-1, FRAME**2)
    distance = np.abs(PLACES - PLACES.ravel()[places.argmax(1), None, None])
    return images * np.clip(distance - rng.uniform(1.2, 2.6, (len(images), 1, 1)), 0, 1)


def upside_down(images: np.ndarray, _: Generator) -> np.ndarray:
    """This makes a 6 into a 9 whose tail curls, where MNIST's hang straight."""
    return images[:, ::-1, ::-1]


def hooked_and_footed(images: np.ndarray, rng: Generator) -> np.ndarray:
    with_hooks, has_foot = hooked(images, rng), rng.random(len(images)) < 0.35
    return np.where(
        has_foot[:, None, None], np.maximum(with_hooks, footed(images, rng)), with_hooks
    )


# (class, the share of it that is changed, how, the class that it then is)
HABITS: list[tuple[str, float, Callable[[np.ndarray, Generator], np.ndarray], str]] = [
    ("1", 0.7, hooked_and_footed, "1"),
    ("7", 0.45, crossed, "7"),
    ("9", 0.3, tailed, "9"),
    ("6", 0.3, roofed, "6"),
    ("6", 0.3, upside_down, "9"),
    ("8", 0.2, upside_down, "8"),
    ("8", 0.2, left_open, "8"),
    ("0", 0.2, left_open, "0"),
]


def bent(images: np.ndarray, rng: Generator) -> np.ndarray:
    """Slanted, turned, made wider or narrower, and wobbled: all of them in the same way."""
    from scipy import ndimage, sparse

    middle = (FRAME - 1) / 2 * (1 + 1j)
    z = (PLACES - middle) * np.exp(1j * rng.normal(0, 0.09))
    narrowing = np.exp(rng.normal(0.1, 0.2) + z.real * rng.normal(0, 0.018))
    swelling = rng.normal(0, 0.014) * (z.real**2 - (BOX / 2) ** 2)  # of the top or the bottom
    z = z.real + swelling + 1j * (z.imag * narrowing + z.real * rng.normal(-0.03, 0.18))
    wobble = ndimage.gaussian_filter(rng.normal(0, 15, (2, FRAME, FRAME)), (0, 4, 4), mode="wrap")
    z = (z + middle + wobble[0] + 1j * wobble[1]).ravel()
    # Each new pixel mixes the four old ones around its place.
    rows = np.floor(z.real)[:, None] + [0, 0, 1, 1]
    columns = np.floor(z.imag)[:, None] + [0, 1, 0, 1]
    weights = (1 - np.abs(rows - z.real[:, None])) * (1 - np.abs(columns - z.imag[:, None]))
    old = np.ravel_multi_index((rows.astype(int), columns.astype(int)), PLACES.shape, "clip")
    mixing = sparse.csr_array(
        (np.float32(weights).ravel(), old.ravel(), np.arange(0, old.size + 1, 4)), (z.size, z.size)
    )
    return (mixing @ images.reshape(len(images), -1).T).T.reshape(images.shape)


def refitted(images: np.ndarray) -> np.ndarray:
    """Fitted to 20x20 and centred by mass again, as every picture will be."""
    is_ink = images > 0.25
    size = 1 + np.max([np.ptp(ends(is_ink.max(axis)), 0) for axis in (2, 1)], 0)
    steps = (size / BOX).astype(np.float32)[:, None] * (GRID - FRAME // 2)
    mixings = []
    for mass in (images.sum(2), images.sum(1)):
        centre = mass @ GRID / (mass.sum(1) + 1e-6)
        mixings.append(np.maximum(1 - np.abs((centre[:, None] + steps)[..., None] - GRID), 0))
    return mixings[0] @ images @ mixings[1].transpose(0, 2, 1)


def with_another_pen(images: np.ndarray, rng: Generator) -> np.ndarray:
    """Resampling has blurred the edges. A high cut thins a stroke, and a low one widens it."""
    images = images / (images.max((1, 2), keepdims=True) + 1e-6)
    level = np.float32(rng.uniform(-0.25, 0.55, (len(images), 1, 1)))
    low, high = np.maximum(level, 0.02), np.minimum(1, 0.85 + 2 * level)
    return (images - low) / (high - low)
