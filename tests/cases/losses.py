"""Losses and penalties."""

from cases import Case
from tinynet.ops import loss

GRADIENT_CASES = {"penalty": [Case(lambda w: loss.penalty(w, 0.3, 0.7), (3, 4))]}
