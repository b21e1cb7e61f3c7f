"""C expressions that find a window's pixels, for any rank, stride, dilation and padding.

Shapes are constants in the code, so the divisions compile to multiplications.
"""

import math
from typing import NamedTuple

from tinynet.autodiff import Shape
from tinynet.kernels.accepts import output_shape
from tinynet.ops.windows import Window


class Place(NamedTuple):
    """A pixel's number, counting through the whole batch, and whether it exists."""

    number: str
    is_inside: str


def coordinates(number: str, shape: Shape) -> list[str]:
    """The image, then the coordinates within `shape`."""
    pitches = [math.prod(shape[axis:]) for axis in range(len(shape) + 1)]
    within = [f"int(({number}) / {pitch}u % {n}u)" for pitch, n in zip(pitches[1:], shape)]
    return [f"int(({number}) / {pitches[0]}u)", *within]


def flattened(place: list[str], shape: Shape) -> str:
    pitches = [math.prod(shape[axis:]) for axis in range(len(shape) + 1)]
    return f"({' + '.join(f'{x} * {pitch}' for x, pitch in zip(place, pitches))})"


def within(place: list[str], shape: Shape) -> list[str]:
    return [f"(unsigned({x}) < {n}u)" for x, n in zip(place, shape)]


class Geometry(NamedTuple):
    image: Shape  # (*space, channels)
    window: Window

    @property
    def positions(self) -> Shape:
        return output_shape((1, *self.image), self.window, 1)[1:-1]

    @property
    def taps(self) -> int:
        return math.prod(self.window.size)

    def reach_of(self, tap: str) -> list[str]:
        """How far a tap's pixel lies from its window's position, along each axis."""
        margins = self.window.margins((1, *self.image))[1:-1]
        axes = zip(coordinates(tap, self.window.size)[1:], self.window.dilation, margins)
        return [f"({t} * {gap} - {before})" for t, gap, (before, _) in axes]

    def pixel_under(self, position: str, tap: str) -> Place:
        space, reach = self.image[:-1], self.reach_of(tap)
        n, *at = coordinates(position, self.positions)
        corner = [f"{x} * {stride}" for x, stride in zip(at, self.window.strides)]
        # Two separate sums, so that the compiler can move either out of a loop.
        number = f"({flattened([n, *corner], space)} + {flattened(['0', *reach], space)})"
        tests = within([f"{x} + {d}" for x, d in zip(corner, reach)], space)
        return Place(number, " & ".join(tests) if self.window.padding == "same" else "true")

    def position_over(self, pixel: str, tap: str) -> Place:
        """The window that has `pixel` under `tap`."""
        n, *at = coordinates(pixel, self.image[:-1])
        corner = [f"({x} - {d})" for x, d in zip(at, self.reach_of(tap))]
        place = [f"({x} / {stride})" for x, stride in zip(corner, self.window.strides)]
        tests = [f"({x} % {stride} == 0)" for x, stride in zip(corner, self.window.strides)]
        tests += within(place, self.positions)
        return Place(flattened([n, *place], self.positions), " & ".join(tests))
