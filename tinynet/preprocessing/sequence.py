"""Where older scripts look for `pad_sequences`."""

from tinynet.utils.sequences import pad_sequences

__all__ = ["pad_sequences"]
