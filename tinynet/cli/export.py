"""`tinynet export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tinynet import nests, saving
from tinynet.cli.runs import MODEL
from tinynet.layers.input import Input


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .keras or .h5 file, or the folder of a run")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("file", type=Path, nargs="?", help="default: the model's, ending in .onnx")
    where.add_argument("--out", type=Path, metavar="FILE", help="the same as `file`")
    parser.add_argument("--length", type=int, metavar="N", help="fix the inputs' free lengths")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that exists")


def export(options: Namespace) -> int:
    """Write a model as an ONNX file."""
    source = options.model / MODEL if options.model.is_dir() else options.model
    model = saving.load_model(source, compile=False)
    target = options.file or options.out or source.with_suffix(".onnx")
    if target.exists() and not options.overwrite:
        raise FileExistsError(f"{target} exists already. To replace it, add --overwrite.")
    inputs = model.inputs
    if options.length is not None:
        if not any(None in x.shape[1:] for x in inputs):
            raise ValueError("--length is for a free length, and this model's inputs have none.")
        shapes = [[n or options.length for n in x.shape[1:]] for x in inputs]
        inputs = [Input(shape, dtype=x.dtype) for shape, x in zip(shapes, inputs)]
    model.export(target, "onnx", input_signature=inputs)
    print(f"Wrote {target}.")
    for name, x in zip(model.input_names, nests.flatten(inputs)):
        shape = ", ".join(["batch", *(str(n or "any") for n in x.shape[1:])])
        print(f"Its input {name!r} is {x.dtype} of shape ({shape}).")
    if divisor := model.metadata.get("divisor"):
        print(f"It takes pixels from 0 to {255 / divisor:g}, as in its training data.")
    return 0
