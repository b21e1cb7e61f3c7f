"""`tinynet export`."""

from argparse import ArgumentParser, Namespace


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model")


def export(options: Namespace) -> int:
    """Write a model as an ONNX file."""
    raise NotImplementedError("tinynet export is not written yet.")
