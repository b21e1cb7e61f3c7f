"""Ink: the share of the paper's light that is missing at each pixel, and how to measure it."""

from collections.abc import Sequence

import numpy as np

FAINTEST = 0.12  # ink takes at least this share of the paper's light
Box = tuple[slice, slice]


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
    inked = ink[ink > 0]
    return float(np.partition(inked, -count)[-count]) if len(inked) >= count else float(ink.max())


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


def darkness(grey: np.ndarray, sheet: np.ndarray) -> np.ndarray:
    """Spreading the light and then the dark (a closing) wipes out whatever is narrower than the
    window and keeps wide shadows, which leaves the bare paper to compare with."""
    from PIL import Image, ImageFilter

    # Grain would lift the paper to its brightest specks, and pass for ink.
    grain, smooth = grain_of(grey, sheet), grey
    if grain:
        smooth = np.asarray(Image.fromarray(grey).filter(ImageFilter.BoxBlur(2)))

    def against_paper(share: int, step: int = 1) -> np.ndarray:
        part, radius = smooth[::step, ::step], 1 + max(grey.shape) // share // step
        paper = spread(spread(np.pad(part, 2 * radius, "edge"), radius), radius, np.minimum)
        missing = paper.astype(np.float32) - grey[::step, ::step]
        missing = np.clip(3 * (missing - 3.5 * grain), 0, np.maximum(missing - grain, 0))
        return missing / np.maximum(paper, 32) * sheet[::step, ::step]

    # What only the wide window sees is a broad stroke or a shadow. A shadow is lighter than the
    # writing, or else is far from black and runs off the page.
    narrow, wide = (against_paper(share, step=1 + max(grey.shape) // 400) for share in (16, 3))
    broad = peak_of(wide - narrow)
    if np.quantile(border(grey), 0.25) >= 250:  # white paper: a drawing or a scan, with no shadows
        return against_paper(3 if broad else 16)
    runs_off = shade_on_border(smooth) > 0.7 * broad
    return against_paper(16 if broad < 0.7 * peak_of(narrow) or (runs_off and broad < 0.55) else 3)


def without_shadows(ink: np.ndarray, shade: float) -> np.ndarray:
    """The crest of a shadow shows as ink that is faint, and far broader than a pen."""
    if not (peak := peak_of(ink)) or shade < 0.05:
        return ink
    radius = 2 + round(max(1.5 * pen_width(ink > 0.6 * peak), max(ink.shape) / 80))
    if peak < shade / 3:
        radius = min(radius, 2 + max(ink.shape) // 100)
    levels = np.pad(spread(np.pad(np.uint8(255 * ink), 1), 1), 2 * radius)  # above the grain
    broad = spread(spread(levels, radius, np.minimum), radius) / np.float32(255)
    return np.maximum(ink - np.minimum(1.3 * broad, max(shade / 2, 0.1)), 0)


def grain_of(grey: np.ndarray, sheet: np.ndarray) -> float:
    """The standard deviation of the noise: that of the calmer patches, which hold no strokes."""
    rows, columns = (n // 8 for n in grey.shape)
    if min(rows, columns) < 8 or np.mean(grey == 255) > 0.15:  # too small to tell, or drawn
        return 0
    patches = grey[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).swapaxes(1, 2)
    patches = patches[sheet[4::8, 4::8][:rows, :columns]]
    return float(np.quantile(patches[:: 1 + len(patches) // 4000].std((1, 2)), 0.2))


def blots_in(is_ink: np.ndarray) -> tuple[np.ndarray, list[Box]]:
    """Each pixel's blot, counted from 1, and the box around each blot."""
    from scipy import ndimage

    blots, _ = ndimage.label(is_ink, np.ones((3, 3)))
    return blots, ndimage.find_objects(blots)


def room_in(sheet: np.ndarray) -> np.ndarray:
    """About how far each pixel is from the sheet's edge."""
    from scipy import ndimage

    step = 1 + max(sheet.shape) // 200
    room = step * ndimage.distance_transform_edt(np.pad(sheet[::step, ::step], 1))[1:-1, 1:-1]
    return enlarged(room.astype(np.int16), step, sheet.shape)


def enlarged(image: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    return image.repeat(step, 1).repeat(step, 0)[: shape[0], : shape[1]]


def pen_width(is_ink: np.ndarray) -> float:
    """A stroke's area is its width times half its outline."""
    solid = np.zeros(np.add(is_ink.shape, 4), np.float32)
    solid[2:-2, 2:-2] = is_ink
    slopes = solid[2:, 1:-1] - solid[:-2, 1:-1], solid[1:-1, 2:] - solid[1:-1, :-2]
    return float(4 * solid.sum() / np.sqrt(slopes[0] ** 2 + slopes[1] ** 2).sum())


def typical(values: Sequence[float], weights: Sequence[float] | np.ndarray) -> float:
    """The weighted median."""
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))
