"""The `tinynet` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from tinynet import __version__, backend
from tinynet.cli import classify, draw, export, inside, predict, train

COMMANDS = {
    train.train: train.add_options,
    classify.evaluate: classify.add_options,
    predict.predict: predict.add_options,
    draw.draw: draw.add_options,
    export.export: export.add_options,
    inside.explain: inside.add_explain_options,
    inside.gradcheck: inside.add_gradcheck_options,
}
ERRORS = ValueError, TypeError, OSError, ArithmeticError, MemoryError, RuntimeError, ImportError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tinynet", description="Train and study small networks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for run, add_options in COMMANDS.items():
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        command.add_argument("--backend", choices=backend.KERNEL_PACKAGES, help="default: numba")
        add_options(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # one odd name must not cost all the results
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with backend.use_backend(options.backend or backend.name):
            status = options.run(options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ERRORS as error:
        print(f"tinynet: {str(error) or 'There is not enough memory.'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"tinynet: {str(interrupt) or 'Interrupted.'}", file=sys.stderr)
        return 130
