"""MNIST's digits as people's pictures have them. Each way gives a picture and options to save."""

import numpy as np
from PIL import Image, ImageFilter


def drawn(digit, size, resample=Image.Resampling.BICUBIC):
    """The digit's own box, with its longer side scaled to `size`, as ink from 0 to 1."""
    box = Image.fromarray(digit)
    box = box.crop(box.getbbox())
    scaled = [max(1, round(n * size / max(box.size))) for n in box.size]
    return np.asarray(box.resize(scaled, resample)) / 255


def placed(ink, rng, corner=False, room=(1.3, 3)):
    spare = [int(max(ink.shape) * rng.uniform(*room)) - n for n in ink.shape]
    before = [n * rng.integers(2) if corner else rng.integers(n + 1) for n in spare]
    return np.pad(ink, [(b, n - b) for b, n in zip(before, spare)])


def anywhere(digit, rng, **options):
    return placed(drawn(digit, rng.integers(20, 160)), rng, **options)


def picture(levels):
    return Image.fromarray(np.clip(levels, 0, 255).round().astype("uint8"))


def skeleton(mask):
    """Zhang and Suen's thinning, which leaves lines one pixel wide."""
    mask = np.pad(mask, 1)
    ring = [(1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1)]
    while True:
        before = mask.sum()
        for turn in (0, 4):
            p = np.roll([np.roll(mask, shift, (0, 1)) for shift in ring], turn, 0)
            count, rises = p.sum(0), (~p & np.roll(p, -1, 0)).sum(0)
            is_edge = ~(p[2] & p[4] & (p[0] | p[6]))
            mask &= ~((count >= 2) & (count <= 6) & (rises == 1) & is_edge)
        if mask.sum() == before:
            return mask


def paper(shape, rng):
    """Grey, unevenly lit, and with a shadow over one side or in a band across it."""
    y, x = np.indices(shape) / max(shape)
    angle = rng.uniform(0, 2 * np.pi)
    across = (x - x.mean()) * np.cos(angle) + (y - y.mean()) * np.sin(angle) + rng.normal(0, 0.15)
    across = across if rng.random() < 0.7 else rng.uniform(0.12, 0.25) - abs(across)
    shadow = rng.uniform(0.2, 0.5) * (1 + np.tanh(across / rng.uniform(0.005, 0.15))) / 2
    return rng.uniform(140, 215) * (1 - 0.15 * x) * (1 - shadow)


def photographed(ink, rng):
    light = paper(ink.shape, rng) * (1 - rng.uniform(0.55, 0.85) * ink)
    grey = np.asarray(picture(light).filter(ImageFilter.GaussianBlur(0.7)))
    grey = grey + rng.normal(0, rng.uniform(1, 4), grey.shape)
    return picture(grey[..., None] * [1, 0.97, 0.9]), {"format": "JPEG", "quality": 85}


def thin_pen(digit, rng):
    line = picture(255 * skeleton(drawn(digit, 80) > 0.4))
    scale = rng.uniform(2, 3.5)
    line = line.resize([int(n * scale) for n in line.size], Image.Resampling.BILINEAR)
    return photographed(placed(np.clip(np.asarray(line) / 160, 0, 1), rng, room=(1.3, 2.5)), rng)


def transparent(digit, rng):
    alpha = picture(255 * anywhere(digit, rng))
    return Image.merge("RGBA", [Image.new("L", alpha.size)] * 3 + [alpha]), {}


def exif_rotation(digit, rng):
    orientation, degrees = [(3, 180), (6, 90), (8, 270)][rng.integers(3)]
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = picture(255 - 255 * anywhere(digit, rng)).rotate(degrees, expand=True)
    return stored, {"format": "JPEG", "exif": exif}


WAYS = {
    "unchanged": lambda digit, rng: (picture(digit), {}),
    "white on black": lambda digit, rng: (picture(255 * anywhere(digit, rng)), {}),
    "black on white": lambda digit, rng: (picture(255 - 255 * anywhere(digit, rng)), {}),
    "in a corner": lambda digit, rng: (picture(255 - 255 * anywhere(digit, rng, corner=True)), {}),
    "filling the frame": lambda d, rng: (picture(255 - 255 * drawn(d, rng.integers(20, 300))), {}),
    "filling a black frame": lambda d, rng: (picture(255 * drawn(d, rng.integers(20, 300))), {}),
    "transparent": transparent,
    "EXIF rotation": exif_rotation,
    "photo, marker": lambda digit, rng: photographed(anywhere(digit, rng), rng),
    "photo, thin pen": thin_pen,
}


def redraw(way, digit, rng, path):
    image, options = WAYS[way](digit, rng)
    image.save(path, **{"format": "PNG", "compress_level": 1} | options)
    return path
