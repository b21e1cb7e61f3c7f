"""Sets up `.venv` if need be, then runs tinynet or its tests in it.

python run.py train mnist-cnn
python run.py test
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(extras: str) -> None:
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    stamp, project = VENV / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != project:
        print(f"Installing tinynet into {VENV}", flush=True)
        if subprocess.call([PYTHON, "-m", "pip", "install", "-q", "-e", f".{extras}"], cwd=ROOT):
            sys.exit("The installation failed; pip's message is above.")
        stamp.write_bytes(project)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["test"]:
        set_up("[test]")
        command, folder = ["pytest", "-n", "auto", "--maxprocesses", "4", *arguments[1:]], ROOT
    else:
        set_up("")
        command, folder = ["tinynet", *arguments], None
    with subprocess.Popen([PYTHON, "-m", *command], cwd=folder) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:  # the child has had it too
            return child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
