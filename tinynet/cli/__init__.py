"""The `tinynet` command."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tinynet import __version__, backend
from tinynet.cli.classify import evaluate, predict
from tinynet.cli.inside import EXPLAINED, explain, gradcheck
from tinynet.cli.train import train
from tinynet.pictures import FORMS
from tinynet.recipes import RECIPES

DATA = "an .npz or CSV file, a folder of IDX files, or a folder of pictures for each class"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tinynet", description="Train and study small networks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        made = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        made.set_defaults(run=run)
        made.add_argument("--backend", choices=backend.KERNEL_PACKAGES, help="default: numba")
        return made

    def command_on_a_model(run: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        made = command(run)
        made.add_argument("model", type=Path, help="a .keras or .h5 file, or the folder of a run")
        made.add_argument("--json", action="store_true", help="print JSON")
        foreign = made.add_argument_group("for a model that tinynet train did not make")
        foreign.add_argument("--divide-by", type=float, metavar="N", help="how pixels are scaled")
        foreign.add_argument("--form", choices=FORMS, help="how pictures are prepared")
        return made

    options = command(train)
    options.add_argument("recipe", choices=RECIPES)
    options.add_argument("--epochs", type=int, metavar="N", help="default: the recipe's")
    options.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    options.add_argument("--data", metavar="PATH", help=f"{DATA}; default: the recipe's")
    options.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder in runs/")
    options.add_argument("--form", choices=FORMS, help="how pictures are prepared")
    either = options.add_mutually_exclusive_group()
    either.add_argument("--resume", action="store_true", help="go on from the last finished epoch")
    either.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")

    options = command_on_a_model(evaluate)
    options.add_argument("--data", metavar="PATH", help=f"{DATA}; default: the model's test data")
    options.add_argument("--out", type=Path, metavar="DIR", help="also write plots and a CSV here")

    options = command_on_a_model(predict)
    options.add_argument("files", nargs="+", metavar="FILE", help="a PNG or JPEG picture")
    options.add_argument("--show", action="store_true", help="print what the network saw")
    options.add_argument("--plot", type=Path, metavar="PNG", help="draw that in a new file")

    options = command(explain)
    options.add_argument("what", metavar="WHAT", help=f"{EXPLAINED}. Recipes: {', '.join(RECIPES)}")
    options.add_argument("--data", metavar="PATH", help=f"{DATA}; default: the recipe's or model's")

    options = command(gradcheck)
    options.add_argument("names", nargs="*", metavar="NAME", help="an op or a layer; default: all")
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
    except (ValueError, TypeError, OSError, ArithmeticError, MemoryError, RuntimeError) as error:
        print(f"tinynet: {str(error) or 'There is not enough memory.'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"tinynet: {str(interrupt) or 'Interrupted.'}", file=sys.stderr)
        return 130
