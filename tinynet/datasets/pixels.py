"""Which values of a file are black and white, judged by the values themselves."""

from collections.abc import Callable

import numpy as np

Range = tuple[float, float]
BYTES = (0, 255)
# Black and white, and how much of the way between them the pixels must cover.
RANGES = {
    (0, 1): 0,
    (-0.5, 0.5): 0.65,
    (-1, 1): 0.65,
    (0, 16): 0,
    BYTES: 0,
    (-128, 127): 0.65,
    (0, 1023): 0.5,
    (0, 4095): 0.25,
    (0, 65535): 0.06,
}
DIM_WHITES = (31, 63, 100, 127)
OVERSHOOT = 0.25  # resizing leaves fractions up to this share of the range outside it


def range_of(images: np.ndarray, place: Callable[[int, int, float], str]) -> Range:
    """A few stray pixels do not decide it: `place(image, pixel, value)` names one in an error."""
    if images.dtype.kind not in "biuf":
        raise ValueError(f"its pixels are of type {images.dtype}, not numbers.")
    axes = tuple(range(1, images.ndim))
    lows, highs = images.min(axes).astype(float), images.max(axes).astype(float)

    def refuse_outside(least: float, most: float, wanted: str) -> None:
        for row in np.flatnonzero(~((lows >= least) & (highs <= most)))[:1]:
            values = images[row].ravel().astype(float)
            pixel = int(np.argmin((values >= least) & (values <= most)))
            raise ValueError(f"{place(row, pixel, values[pixel])}, not {wanted}.")

    refuse_outside(-1e30, 1e30, "a pixel")
    sample = images[:: 1 + images.size // 200_000].astype(np.float32)
    is_whole = bool((sample == np.rint(sample)).all())
    strays = 1 + len(images) // 100 if np.count_nonzero(highs > lows) > 4 else 0
    black, white = usual_range(np.sort(lows)[strays], np.sort(highs)[-1 - strays], sample, is_whole)
    is_exact = is_whole and not np.any(lows % 1) and not np.any(highs % 1)
    slack = 0 if is_exact else OVERSHOOT * (white - black)
    refuse_outside(black - slack, white + slack, f"a pixel from {black:g} to {white:g}")
    if (black, white) == (0, 16) or ((black, white) == BYTES and highs.max() in DIM_WHITES):
        white = min(white, highs.max())
    return float(black), float(white)


def usual_range(low: float, high: float, sample: np.ndarray, is_whole: bool) -> Range:
    def fitting(overshoot: float) -> Range | None:
        for (black, white), share in RANGES.items():
            slack = overshoot * (white - black)
            is_within = black - slack <= low and high <= white + slack
            if is_within and high - low >= share * (white - black):
                return black, white
        return None

    if found := fitting(0):
        return found
    if not is_whole:
        if low < 0 and low < high and len(np.unique(sample)) <= 256:  # bytes, standardised alike
            return low, high
        if low < 0 and abs(sample.mean()) < sample.std() / 10 and not fitting(0.05) == (-1, 1):
            raise ValueError("its pixels were standardised, which cannot be undone. Save them raw.")
        if found := fitting(OVERSHOOT):
            return found
    raise ValueError(
        f"its pixels run from {low:g} to {high:g}, not within 0 to 255 or another usual range."
    )


def as_bytes(images: np.ndarray, black: float, white: float) -> np.ndarray:
    if images.dtype == np.uint8 and (black, white) == BYTES:
        return images
    pixels, scale = np.empty(images.shape, np.uint8), 255 / (white - black)
    for start in range(0, len(images), 1024):  # never a float copy of them all
        rows = slice(start, start + 1024)
        pixels[rows] = np.rint((images[rows].astype(np.float32) - black) * scale).clip(0, 255)
    return pixels
