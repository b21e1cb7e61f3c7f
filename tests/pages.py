"""Simulated photos of pages: rows of MNIST's digits, on printed paper, on a table."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from redraw import drawn, paper, picture, skeleton
from scipy import ndimage

PAPERS = ("plain", "ruled", "squared", "table", "boxes", "comb")


def in_pencil(digit, size, rng):
    line = ndimage.distance_transform_edt(~skeleton(np.pad(drawn(digit, 60), 2) > 0.4))
    ink = drawn(np.uint8(255 * np.clip(rng.uniform(1.6, 2.8) - line, 0, 1)), size)
    return ink * np.clip(1 + 0.35 * ndimage.gaussian_filter(rng.normal(size=ink.shape), 1), 0, 1)


def printed(kind, shape, cells, pitch, width):
    """The paper's lines. `cells` holds the top left corner of each digit's place, by rows."""
    canvas = Image.new("L", shape[::-1])
    pen, (left, top) = ImageDraw.Draw(canvas), cells[0][0]
    if kind in ("ruled", "squared"):
        spacing = pitch if kind == "ruled" else pitch // 2
        for y in range(top % spacing, shape[0], spacing):
            pen.line([0, y, shape[1], y], 255, width)
        margin = [left - pitch // 2] * (len(cells) > 1)
        for x in margin if kind == "ruled" else range(left % spacing, shape[1], spacing):
            pen.line([x, 0, x, shape[0]], 255, width)
    elif kind != "plain":
        side = pitch + width - 1 if kind != "boxes" else round(0.88 * pitch)
        for x, y in (cell for row in cells for cell in row):
            pen.rectangle([x, y, x + side, y + side], outline=255, width=width)
    return np.asarray(canvas) / 255


def page(rows, kind, rng, *, pitch=64, on_table=False, is_pencil=None):
    """A photo of `rows` of digits, in which None leaves a place empty."""
    is_pencil = rng.random() < 0.6 if is_pencil is None else is_pencil
    down = pitch * (2 if kind in ("comb", "boxes") else 1)
    across = round(pitch * (1 if kind in ("table", "boxes", "comb") else rng.uniform(0.8, 1)))
    margin = round(pitch * (rng.uniform(0.5, 1.5) if len(rows[0]) == 1 and not on_table else 1.5))
    places = [[(margin + j * across, margin + i * down) for j in range(len(row))]
              for i, row in enumerate(rows)]  # fmt: skip
    shape = tuple(int(n) + pitch + margin for n in np.max(np.concatenate(places), 0)[::-1])
    ink = np.zeros(shape)
    for digit, (x, y) in zip([d for row in rows for d in row], np.concatenate(places)):
        if digit is not None:
            size = round(pitch * rng.uniform(0.55, 0.68))
            mark = in_pencil(digit, size, rng) if is_pencil else drawn(digit, size)
            # On ruled paper, people write on the line.
            low = rng.uniform(0.9, 1.04) if kind in ("ruled", "squared") else rng.uniform(0.74, 0.8)
            y, x = (
                y + round(low * pitch) - len(mark),
                x + (round(0.9 * across) - mark.shape[1]) // 2,
            )
            ink[y : y + len(mark), x : x + mark.shape[1]] += mark
    lines = printed(kind, shape, places, pitch, max(1, round(pitch * rng.uniform(0.015, 0.035))))
    lines = lines * (
        rng.uniform(0.15, 0.45) if kind in ("ruled", "squared") else rng.uniform(0.4, 0.9)
    )
    pen = rng.uniform(0.4, 0.6) if is_pencil else rng.uniform(0.6, 0.9)
    light = (1 - pen * np.minimum(ink, 1)) * (1 - lines)
    return photo_of(light[..., None] * [1, 0.98, 0.93], on_table, rng)


def photo_of(sheet, on_table, rng):
    """Askew, in perspective, a little bent, and unevenly lit."""
    size = np.array(sheet.shape[:2])
    shape = tuple((size + on_table * rng.uniform(0.25, 0.7, 2) * size.max()).astype(int))
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2
    z = (y + 1j * x) * np.exp(1j * rng.uniform(-1, 1) * min(0.12, 0.3 * size.min() / size.max()))
    z = z / (1 + (rng.normal(0, 0.05) * x + rng.normal(0, 0.05) * y) / size.max())
    rows = z.real + size[0] / 2 + rng.normal(0, 0.02) * x**2 / size[1]
    places = rows, z.imag + size[1] / 2
    seen = np.dstack(
        [
            ndimage.map_coordinates(c, places, order=1, mode="nearest")
            for c in sheet.T.swapaxes(1, 2)
        ]
    )
    if on_table:
        colour = [(0.65, 0.42, 0.25), (0.15, 0.15, 0.17), (0.8, 0.65, 0.45), (0.5, 0.5, 0.5)]
        grain = ndimage.gaussian_filter(rng.normal(size=shape), rng.permutation([1.2, 20]))
        table = (1 + rng.uniform(0.02, 0.2) * grain / grain.std())[..., None] * rng.choice(colour)
        is_sheet = ndimage.map_coordinates(np.ones(size), places, order=1)[..., None]
        seen = seen * is_sheet + table * (1 - is_sheet)
    seen = picture(seen * paper(shape, rng)[..., None]).filter(ImageFilter.GaussianBlur(0.6))
    return picture(np.asarray(seen) + rng.normal(0, rng.uniform(1, 3), (*shape, 1)))
