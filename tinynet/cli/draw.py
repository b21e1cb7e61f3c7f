"""`tinynet draw`."""

from argparse import ArgumentParser, Namespace


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model")


def draw(options: Namespace) -> int:
    """Draw a digit in your browser and watch a model read it."""
    raise NotImplementedError("tinynet draw is not written yet.")
