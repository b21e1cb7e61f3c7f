"""Sets up `.venv` if need be, then runs tinynet or its tests in it.

python run.py train mnist-cnn
python run.py test
"""

# Even Python 2 must get as far as the message below: hence no f-strings, and types in comments.
from __future__ import print_function

import os
import shutil
import subprocess
import sys

OLDEST = (3, 11)
if sys.version_info < OLDEST:
    sys.exit(
        "tinynet needs Python %d.%d or later, and this is %d.%d. Try `python3 run.py`, or get a "
        "newer one from python.org." % (OLDEST + sys.version_info[:2])
    )

import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
RECORDS = VENV / "tinynet-setup"
HOME = RECORDS / "home"  # where the project was when an installation last finished
PARTS = ["bin", "Scripts", "lib", "lib64", "include", RECORDS.name]  # all that a rebuild deletes


def works(*arguments):  # type: (str) -> bool
    try:
        return not subprocess.run((PYTHON, "-I") + arguments, capture_output=True).returncode
    except OSError:
        return False


def fault():  # type: () -> str | None
    """Why `.venv` cannot be used. One that the user made is kept if it can be."""
    if not works("-c", "import sys; sys.exit(sys.version_info < %r)" % (OLDEST,)):
        return "has no working Python %d.%d or later" % OLDEST
    if not RECORDS.exists():
        if not works("-c", "import pip"):
            works("-m", "ensurepip")  # uv leaves pip out
        return None if works("-m", "pip", "--version") else "has no pip"
    if not HOME.exists():
        return "is unfinished"
    home = os.fsdecode(HOME.read_bytes())
    if not (os.path.exists(home) and ROOT.samefile(home)):
        return "was made for " + home
    return None if works("-c", "import pip") else "has lost its packages"  # as Python was upgraded


def rebuild(reason):  # type: (str) -> None
    is_environment = (VENV / "pyvenv.cfg").is_file()
    holds_files = VENV.is_file() or any(files for _, _, files in os.walk(VENV))
    if os.path.realpath(VENV) != str(VENV) or (holds_files and not is_environment):
        sys.exit("%s %s, and is a link or no virtual environment. Move it away." % (VENV, reason))
    if is_environment:
        print("%s %s, so it is made anew." % (VENV, reason), flush=True)
        for part in PARTS:
            if (VENV / part).exists():
                shutil.rmtree(VENV / part)
    venv.create(VENV, symlinks=os.name != "nt", with_pip=True)  # as `python -m venv` does
    RECORDS.mkdir()


def set_up(extras):  # type: (str) -> None
    reason = fault()
    if reason:
        rebuild(reason)
    stamp, project = RECORDS / ("installed" + extras), (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != project:
        print("Installing tinynet into %s" % VENV, flush=True)
        install = ["install", "-q", "--prefer-binary", "-e", "." + extras]
        if subprocess.call([str(PYTHON), "-m", "pip"] + install, cwd=ROOT):
            sys.exit("The installation failed; pip's message is above.")
        RECORDS.mkdir(exist_ok=True)
        HOME.write_bytes(bytes(ROOT))
        stamp.write_bytes(project)


def main(arguments):  # type: (list[str]) -> int
    if arguments[:1] == ["test"]:
        extras, folder = "[test]", ROOT
        command = ["pytest", "-n", "auto", "--maxprocesses", "4"] + arguments[1:]
    else:
        extras, folder, command = "", None, ["tinynet"] + arguments
    try:
        set_up(extras)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit("Cannot set up %s: %s" % (VENV, error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The next run finishes setting up.")
    with subprocess.Popen([str(PYTHON), "-m"] + command, cwd=folder) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:  # the child has had it too
            return child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
