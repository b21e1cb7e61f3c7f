"""`tinynet draw`."""

import threading
import webbrowser
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from tinynet import __version__, saving
from tinynet.cli import runs, train
from tinynet.cli.classify import add_model_options, open_model
from tinynet.cli.sources import say
from tinynet.datasets.download import cache_of

RECIPE = "handwriting"


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser, is_optional=True)
    parser.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")


def draw(options: Namespace) -> int:
    """Draw a digit in your browser and watch a model read it. With no model, train one first."""
    from tinynet.cli.draw_server import Server
    from tinynet.cli.draw_views import Viewer

    if not 0 <= options.port < 1 << 16:
        raise ValueError(f"--port must be from 0 to 65535, not {options.port}.")
    name = str(options.model or RECIPE)
    options.model = options.model or kept_model()
    viewer = Viewer(*open_model(options))
    viewer.warm_up()
    try:
        server = Server(viewer, name, options.port)
    except OSError as error:
        raise OSError(f"Cannot listen on port {options.port}: {error.strerror}.") from None
    with server, suppress(KeyboardInterrupt):
        print(f"Draw at {server.url} (Ctrl-C stops).", flush=True)
        if not options.no_browser:  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    return 0


def kept_model() -> Path:
    """The recipe's model in the user's cache. It is trained now if it is missing or damaged."""
    folder = cache_of(f"{RECIPE}-{__version__}")
    try:
        saving.load_model(folder / runs.MODEL, compile=False)
    except (OSError, ValueError):
        say(f"Training the recipe {RECIPE}, which takes a minute or two, this time only.")
        train.add_options(parser := ArgumentParser())
        options = parser.parse_args([RECIPE, f"--out={folder}", "--overwrite"])
        train.train(options, advice="Interrupted. The next tinynet draw will train anew.")
    return folder / runs.MODEL
