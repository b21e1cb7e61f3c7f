"""Times examples/gpt.py beside nanoGPT's recipe in PyTorch: python benchmarks/gpt.py [TEXT_FILE]

Each run is a fresh process. The clock covers making the model and training it, with all that
tinynet compiles; it leaves out imports, reading the text and scoring the last tenth of it.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from contest import in_fresh_process, print_table

PEER, FIRST_RUN = "nanoGPT in PyTorch", "tinynet, with no kernels on disk"


def measure(contender: str, seed: int, path: str | None) -> dict[str, float]:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
    example = import_module("gpt")
    alphabet, training, validation = example.read(path)
    train = import_module("nanogpt").train if contender == PEER else example.train
    start = time.perf_counter()
    model = train(training, len(alphabet), seed)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "loss": example.evaluate(model, validation)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="default: download Shakespeare")
    parser.add_argument("--seeds", type=int, default=5, help="how many, for tinynet")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], int(options.measure[1]), options.text)))
        return

    runs = [(PEER, 0), (FIRST_RUN, 0), *(("tinynet", seed) for seed in range(options.seeds))]
    text, results = [options.text] if options.text else [], {}
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"] = empty  # which the first run fills
        for name, seed in runs:
            result = in_fresh_process(__file__, [*text, "--measure", name, str(seed)], None)
            if isinstance(result, str):
                sys.exit(f"{name}: {result}")
            results[f"{name}, seed {seed}"] = result
    peer_seconds = results[f"{PEER}, seed 0"]["seconds"]
    rows = {
        name: {
            "validation loss": f"{result['loss']:.3f}",
            "seconds": f"{result['seconds']:.1f}",
            "share of PyTorch's time": f"{result['seconds'] / peer_seconds:.2f}",
        }
        for name, result in results.items()
    }
    print_table("A GPT on Shakespeare", rows)


if __name__ == "__main__":
    main()
