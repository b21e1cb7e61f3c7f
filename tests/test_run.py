"""`run.py` keeps a sound `.venv`, rebuilds any other, and deletes nothing else."""

import ast
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from helpers import ROOT, python

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links")


def packages(folder):
    return next(folder.glob(".venv/[Ll]ib/**/site-packages"))


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "a student's folder é").mkdir()
    for name in ("run.py", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def set_up(monkeypatch):
    """Sets a folder up, with a real environment and an imitated pip. Gives what was done."""
    create = venv.create

    def run(folder, extras="", status=0):
        done = []

        def creating(path, with_pip, **options):
            done.append("create")
            create(path, **options)
            if with_pip:
                (packages(folder) / "pip.py").touch()

        def installing(command, cwd):
            assert "--prefer-binary" in command
            done.append("install")
            return status

        monkeypatch.setattr(venv, "create", creating)
        monkeypatch.setattr(subprocess, "call", installing)
        runpy.run_path(folder / "run.py")["set_up"](extras)
        return done

    return run


def test_an_old_python_is_told_so_before_anything_is_made(project):
    tree = ast.parse((project / "run.py").read_text(), feature_version=(3, 4))
    assert ast.unparse(tree.body[1]) == "from __future__ import print_function"
    for node in ast.walk(tree):  # what Python 2 cannot parse either
        assert not isinstance(node, ast.JoinedStr | ast.Starred)
        assert not (getattr(node, "annotation", None) or getattr(node, "returns", None))
    old = "import runpy, sys; sys.version_info = (3, 10, 4); runpy.run_path('run.py')"
    done = subprocess.run([sys.executable, "-c", old], cwd=project, capture_output=True, text=True)
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert done.returncode == 1
    assert f"needs Python {needed.removeprefix('>=')} or later, and this is 3.10" in done.stderr


def test_each_step_is_done_once(project, set_up):
    assert set_up(project) == ["create", "install"]
    assert os.name == "nt" or (project / ".venv/bin/python").is_symlink()
    assert set_up(project) == []
    assert set_up(project, "[test]") == ["install"]
    (project / "pyproject.toml").write_text("changed")
    with pytest.raises(SystemExit, match="installation failed"):
        set_up(project, status=1)
    assert set_up(project) == ["install"]


def test_an_unfinished_environment_is_rebuilt(project, set_up):
    with pytest.raises(SystemExit, match="installation failed"):
        set_up(project, status=1)
    assert set_up(project) == ["create", "install"]


def made_by_an_old_python(folder):
    (packages(folder) / "old.pth").write_text("import sys; sys.version_info = (3, 9, 1)")


def without_its_python(folder):
    next(folder.glob(".venv/*/python" + ".exe" * (os.name == "nt"))).unlink()


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (made_by_an_old_python, "no working Python 3.11 or later"),
        (without_its_python, "no working Python"),
        (lambda folder: (packages(folder) / "pip.py").unlink(), "lost its packages"),
        (lambda folder: folder.rename(folder.with_name("moved")), "was made for"),
        (lambda folder: shutil.copytree(folder, folder.with_name("copy"), True), "was made for"),
    ],
    ids=["old", "no python", "upgraded", "moved", "copied"],
)
def test_a_broken_environment_is_rebuilt(harm, reason, project, set_up, capsys):
    set_up(project)
    (packages(project) / "stale.py").touch()
    (project / ".venv/notes.txt").write_text("mine")
    folder = harm(project) or project
    assert set_up(folder) == ["create", "install"]
    assert reason in capsys.readouterr().out
    assert not (packages(folder) / "stale.py").exists()
    assert (folder / ".venv/notes.txt").read_text() == "mine"
    assert set_up(folder) == []


def test_the_users_own_environment_is_kept(project, set_up):
    venv.create(project / ".venv", symlinks=os.name != "nt")
    for name in ("pip.py", "mine.py"):
        (packages(project) / name).touch()
    assert set_up(project) == ["install"]
    assert (packages(project) / "mine.py").exists()


@pytest.mark.parametrize("name", [".venv", ".venv/lib/thesis.tex"])
def test_what_is_no_environment_is_left_alone(name, project, set_up):
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_text("mine")
    with pytest.raises(SystemExit, match="Move it away"):
        set_up(project)
    assert (project / name).read_text() == "mine"


@posix_only
def test_nothing_is_deleted_through_a_link(project, set_up, tmp_path):
    set_up(project)
    without_its_python(project)
    (project / ".venv").symlink_to((project / ".venv").rename(tmp_path / "shared"))
    with pytest.raises(SystemExit, match="is a link"):
        set_up(project)
    assert (packages(project) / "pip.py").exists()


@pytest.mark.slow
def test_a_moved_project_runs_its_own_code(project, tmp_path):
    for name in ("README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    shutil.copytree(ROOT / "tinynet", project / "tinynet")
    assert "train" in python(project / "run.py", "--help", cwd=tmp_path).stdout
    moved = project.rename(tmp_path / "moved")
    (moved / "tinynet/__main__.py").write_text("print(__file__)")
    printed = python(moved / "run.py", cwd=tmp_path).stdout
    assert Path(printed.splitlines()[-1]).is_relative_to(moved)
