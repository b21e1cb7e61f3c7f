"""Where older scripts look for `pad_sequences`."""

from tinynet.preprocessing import sequence
