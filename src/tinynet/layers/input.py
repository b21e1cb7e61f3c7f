"""The declared shape of a model's input."""

from collections.abc import Sequence
from typing import Any

from tinynet.arguments import positive, refuse_unsupported


class Input:
    """`shape` is that of one example, without the batch axis."""

    def __init__(self, shape: Sequence[Any], *, name: str | None = None, **others: Any) -> None:
        refuse_unsupported("Input", **others)
        if not isinstance(shape, tuple | list):
            raise ValueError(f"shape must be a tuple, such as ({shape},), not {shape!r}.")
        self.shape = (None, *(positive("Each length in shape", n) for n in shape))
        self.name = name
