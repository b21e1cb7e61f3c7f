"""Losses and penalties."""

from tinynet.ops import loss
from tinynet.study.cases import Case

GRADIENT_CASES = {
    "penalty": [Case(lambda w: loss.penalty(w, 0.3, 0.7), (3, 4))],
    "sigmoid_crossentropy": [Case(loss.sigmoid_crossentropy, (3, 4), (3, 4))],
    "binary_hits": [Case(lambda t, s: loss.binary_hits(t > 0, s, 0.5) * s.sum(), (3, 4), (3, 4))],
    "squared_error": [Case(loss.squared_error, (3, 4), (3, 4))],
    "absolute_error": [Case(loss.absolute_error, (3, 4), (3, 4))],
}
