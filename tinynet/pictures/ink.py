"""Finding the pen strokes in a scan, a drawing or a photo."""

import numpy as np

FAINTEST = 0.12  # ink takes at least this share of the paper's light
THINNEST, USUAL = 0.07, 0.13  # a stroke's width in MNIST, as a share of the digit's size


def strokes(grey: np.ndarray) -> np.ndarray | None:
    """The writing alone, light on black and cropped, as uint8. None if the page is blank."""
    ink = darkness(grey := 255 - grey if is_light_on_dark(grey) else grey)
    # The crest of a deep shadow shows as faint ink.
    if (peak := peak_of(ink)) < max(FAINTEST, 0.33 * shade_on_border(grey)):
        return None
    ink = np.minimum(ink / peak, 1)
    ink *= writing(ink > 0.35)
    if not (ink > 0.35).any():
        return None
    ink = ink[bounds(ink > 0.2)]
    if max(ink.shape) < max(5, max(grey.shape) / 100):  # a speck of dust
        return None
    return np.rint(255 * thickened(ink)).astype(np.uint8)


def border(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def shade_on_border(grey: np.ndarray) -> float:
    """The share of the light that is missing where the border is darkest."""
    return float(np.ptp(border(grey)) / max(border(grey).max(), 1))


def bounds(mask: np.ndarray) -> tuple[slice, ...]:
    places = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return tuple(slice(along[0], along[-1] + 1) for along in places)


def peak_of(ink: np.ndarray) -> float:
    """The level that a short line's worth of pixels reach, so that no lone pixel sets it."""
    count = 1 + max(ink.shape) // 40
    return float(np.partition(ink, -count, axis=None)[-count])


def is_light_on_dark(grey: np.ndarray) -> bool:
    """The border shows the ground. A dark one is paper in shadow, unless it is even or black."""
    low, high = float(grey.min()), float(grey.max())
    darker, ground, lighter = np.quantile(border(grey), [0.1, 0.5, 0.9])
    is_even = lighter - darker < 0.2 * (high - low)
    return ground < (low + high) / 2 and (is_even or darker < 0.2 * high)


def spread(image: np.ndarray, radius: int, pick: np.ufunc = np.maximum) -> np.ndarray:
    """The greatest value in the square around each pixel. The result loses `radius` all round."""
    for _ in range(2):
        covered = 1
        while covered < 2 * radius + 1:
            step = min(covered, 2 * radius + 1 - covered)
            image, covered = pick(image[:-step], image[step:]), covered + step
        image = np.ascontiguousarray(image.T)
    return image


def darkness(grey: np.ndarray) -> np.ndarray:
    """The share of the paper's light that is missing at each pixel.

    Spreading the light and then the dark (a closing) wipes out whatever is narrower than the
    window and keeps wide shadows, which leaves the bare paper.
    """
    from PIL import Image, ImageFilter

    # Grain would lift the paper to its brightest specks, and pass for ink.
    grain, smooth = grain_of(grey), grey
    if grain:
        smooth = np.asarray(Image.fromarray(grey).filter(ImageFilter.BoxBlur(2)))

    def against_paper(radius: int) -> np.ndarray:
        paper = spread(spread(np.pad(smooth, 2 * radius, "edge"), radius), radius, np.minimum)
        missing = np.maximum(paper.astype(np.float32) - grey - 3.8 * grain, 0)
        return missing / np.maximum(paper, 32)

    narrow, wide = (against_paper(1 + max(grey.shape) // share) for share in (16, 3))
    if np.quantile(border(grey), 0.25) >= 250:  # white paper: a drawing or a scan, with no shadows
        return wide
    # What only the wide window sees is a broad stroke or a shadow. A shadow is lighter than the
    # writing, or else is far from black and runs off the page.
    broad = peak_of(wide - narrow)
    runs_off = shade_on_border(smooth) > 0.7 * broad
    return narrow if broad < 0.7 * peak_of(narrow) or (runs_off and broad < 0.55) else wide


def grain_of(grey: np.ndarray) -> float:
    """The standard deviation of the noise: that of the calmer patches, which hold no strokes."""
    rows, columns = (n // 8 for n in grey.shape)
    if min(rows, columns) < 8 or np.mean(grey == 255) > 0.15:  # too small to tell, or drawn
        return 0
    patches = grey[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)
    spreads = patches.std((1, 3), np.float32)
    return float(np.quantile(spreads, 0.3))


def writing(mask: np.ndarray) -> np.ndarray:
    """The surroundings of the heaviest blot and of others like it or near it; not of specks."""
    cell = 1 + max(mask.shape) // 64
    padded = np.pad(mask, [(0, -n % cell) for n in mask.shape])
    mass = padded.reshape(len(padded) // cell, cell, -1, cell).sum((1, 3))
    near = spread(np.pad(mass > 0, 1), 1)
    # Each cell takes the highest number among its neighbours, until each blot has one number.
    blots, before = np.arange(1, near.size + 1).reshape(near.shape) * near, None
    while not np.array_equal(blots, before):  # type: ignore[arg-type]
        blots, before = spread(np.pad(blots, 1), 1) * near, blots
    weights = np.bincount(blots.ravel(), mass.ravel())
    main = blots == weights.argmax()
    reach = max(main[bounds(main)].shape) // 3
    is_close = np.isin(blots, blots[spread(np.pad(main, reach), reach)])
    keep = weights[blots] > weights.max() * np.where(is_close, 0.03, 0.5)
    return keep.repeat(cell, 0).repeat(cell, 1)[: mask.shape[0], : mask.shape[1]]


def thickened(ink: np.ndarray) -> np.ndarray:
    """A fine pen would fade away when the digit is shrunk to 20 pixels."""
    solid = np.pad(ink > 0.35, 1).astype(np.float32)
    outline = np.hypot(*np.gradient(solid)).sum()
    width, size = 2 * solid.sum() / outline, max(ink.shape)
    if width >= THINNEST * size or (radius := int((USUAL * size - width) / 2)) < 1:
        return ink
    ink = np.clip((ink - 0.2) / 0.4, 0, 1)
    for step in range(radius):  # squares and crosses in turn make a nearly round nib
        p = np.pad(ink, 2)
        cross = (p[1:-1, 1:-1], p[:-2, 1:-1], p[2:, 1:-1], p[1:-1, :-2], p[1:-1, 2:])
        ink = spread(p, 1) if step % 3 == 1 else np.maximum.reduce(cross)
    return ink
