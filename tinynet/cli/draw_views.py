"""What the drawing page shows: the answer, the pixels that mattered and each layer's response."""

import base64
import functools
import io
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from tinynet import pictures
from tinynet.autodiff import Tensor
from tinynet.backend import setting
from tinynet.cli.answers import Answer, answer_for
from tinynet.cli.sources import Facts
from tinynet.layers.layer import Layer
from tinynet.models.model import Model
from tinynet.plots.inside import mosaic
from tinynet.plots.probes import Pass, outputs_of

MOST_CHANNELS, MOST_VALUES = 32, 1024  # that are shown of a layer
COLOURS = np.array([(170, 225, 255), (30, 110, 230), (0, 0, 0), (235, 110, 10), (255, 235, 170)])
GAP = (90, 94, 104)


class Viewer:
    def __init__(self, model: Model, facts: Facts) -> None:
        self.model, self.facts = model, facts
        # Looking into another digit of a photo does not search the photo again.
        self.answer = functools.lru_cache(1)(self.read)

    def read(self, file: bytes, name: str) -> Answer:
        return answer_for(self.model, self.facts, pictures.read(io.BytesIO(file), name=name))

    def view(
        self, file: bytes, name: str, near: tuple[float, float], preview: bool
    ) -> dict[str, object]:
        """The answer for a picture file, and the model's inside for the digit `near` a point."""
        with setting(kernels=False):  # one image needs none, and so nothing has to be compiled
            answer = self.answer(file, name)
        page = answer.page
        centres = np.reshape(page.boxes, (-1, 2, 2)).mean(1)
        chosen = int(np.linalg.norm(centres - near, axis=1).argmin())
        image = page.images[chosen]
        x, blank = self.as_input(image), self.as_input(np.full_like(image, np.median(image)))
        with outputs_of(each for each in self.model.walk() if not each.sublayers()) as outputs:
            run = Pass(self.model, x, answer.probabilities[chosen].argmax())
        # To first order, what rubbing out each pixel would take from the answer's log-odds
        shares = ((x - blank) * run.odds_gradient()).reshape(*image.shape[:2], -1).sum(2)
        if self.facts.is_transposed:
            shares = shares.reshape(shares.shape[::-1]).T
        return {
            "text": answer.text,
            "digits": answer.digits,
            "size": page.size,
            "chosen": chosen,
            "seen": as_url(Image.fromarray(image)),
            "mattered": as_url(coloured(gaussian_filter(shares, 0.6))),
            "layers": list(responses(x, outputs)),
            "preview": as_url(page.picture, "WEBP") if preview else None,
        }

    def warm_up(self) -> None:
        """The first answer would otherwise wait for imports."""
        one = Image.new("L", (64, 64), 255)
        one.paste(0, (28, 12, 36, 52))
        one.save(file := io.BytesIO(), "PNG")
        self.view(file.getvalue(), "A trial picture", (0, 0), False)

    def as_input(self, image: np.ndarray) -> np.ndarray:
        return np.asarray(self.facts.as_input(image[None], self.model), np.float32)


def responses(x: np.ndarray, outputs: list[tuple[Layer, Tensor]]) -> Iterator[dict[str, str]]:
    """A picture of each layer's output, unless it only hands on or reshapes what it got."""
    previous = x
    for layer, tensor in outputs:
        if np.array_equal((output := tensor.numpy()).ravel(), previous.ravel()):
            continue
        previous, caption = output, "\N{MULTIPLICATION SIGN}".join(map(str, output.shape[1:]))
        if output.ndim == 4 and output[..., 0].size > 1:  # (1, height, width, channels)
            tiles, total = output[0].transpose(2, 0, 1)[:MOST_CHANNELS], output.shape[3]
        else:  # each number is a square
            tiles, total = output.reshape(-1, 1, 1)[:MOST_VALUES], output.size
        caption += f", the first {len(tiles)}" * (len(tiles) < total)
        wide = math.ceil(math.sqrt(2 * len(tiles)))
        columns = min(range(wide, 2 * wide), key=lambda n: -len(tiles) % n)  # the fewest left empty
        zoom = max(1, 160 // (columns * max(tiles.shape[1:])))  # so that the gaps stay thin
        picture = coloured(mosaic(tiles.repeat(zoom, 1).repeat(zoom, 2).astype(float), columns))
        yield {"name": layer.name, "caption": caption, "picture": as_url(picture)}


def coloured(values: np.ndarray) -> Image.Image:
    """Blue below zero and orange above, up to the largest magnitude. NaN marks a gap."""
    is_gap = ~np.isfinite(values)
    values = np.where(is_gap, 0, values)
    sizes = (np.abs(values) / (np.abs(values).max() or 1)) ** 0.75  # lets faint ones show
    levels = np.rint(127 + 127 * np.copysign(sizes, values))
    picture = Image.fromarray(np.where(is_gap, 255, levels).astype(np.uint8))
    ramps = [np.interp(range(255), np.linspace(0, 254, len(COLOURS)), c) for c in COLOURS.T]
    picture.putpalette(np.vstack([np.transpose(ramps), GAP]).astype(np.uint8).tobytes())
    return picture


def as_url(picture: Image.Image, kind: str = "PNG") -> str:
    picture.save(file := io.BytesIO(), kind, compress_level=1, method=0)  # the quickest of each
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
