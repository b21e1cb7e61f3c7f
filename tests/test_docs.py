"""The docs' Python runs, prints what they say it prints, and quotes the source as it is.

A `python` block that starts with a comment naming a source file is a quotation, in which a line of
`...` stands for lines left out, and docstrings do not count. A page's other `python` blocks run in
order as one script, which must print each `output` block.
"""

import re
import runpy
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, python

import tinynet as tn
from tinynet.recipes import RECIPES

QUOTATION = re.compile(r"# (tinynet/\S+\.py)\n")
DOCSTRING = re.compile(r'(?s)""".*?"""')
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = [f"docs/{page.name}" for page in PAGES[2:] if "```output" in page.read_text("utf-8")]
reference = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/make_reference.py")))


def blocks(page, language):
    found = re.findall(rf"^( *```){language}\n(.*?)^\1$", page.read_text("utf-8"), re.M | re.S)
    return [textwrap.dedent(block) for _, block in found]


def flush_left(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"


@pytest.mark.parametrize("name", ["README.md", *SCRIPTS])
def test_the_code_runs(name, tmp_path):
    code = [block for block in blocks(ROOT / name, "python") if not QUOTATION.match(block)]
    assert code
    (tmp_path / "page.py").write_text("\n".join(code), "utf-8")
    printed = flush_left(python("page.py", cwd=tmp_path).stdout)
    for output in blocks(ROOT / name, "output"):
        for part in output.split("...\n"):
            assert flush_left(part).rstrip() in printed


def test_quotations_are_the_real_source():
    quoted = [
        (m[1], b[m.end() :])
        for p in PAGES
        for b in blocks(p, "python")
        if (m := QUOTATION.match(b))
    ]
    assert len(quoted) > 10
    for file, quotation in quoted:
        source = (ROOT / file).read_text("utf-8")
        rest, quotation = flush_left(DOCSTRING.sub("", source)), DOCSTRING.sub("", quotation)
        for part in map(flush_left, re.split(r"(?m)^ *\.\.\.$", quotation)):
            assert part in rest, f"{file} no longer has:{part}"
            rest = rest[rest.index(part) + len(part) - 1 :]


def undocumented():
    found = [(title, *pair) for title, things in reference.sections() for pair in things.items()]
    assert len(found) > 450
    return [f"{title}.{name}" for title, name, thing in found if not reference.line_of(thing)]


def test_every_public_name_has_a_docstring():
    assert undocumented() == []


def test_an_inherited_docstring_does_not_count(monkeypatch):
    bare = type("Bare", (tn.datasets.Dataset,), {"__module__": "tinynet.datasets"})
    monkeypatch.setattr(tn.datasets, "Bare", bare, raising=False)
    assert "tn.datasets.Bare" in undocumented()


def test_the_reference_is_fresh():
    is_fresh = reference.PAGE.read_text("utf-8") == reference.page()
    assert is_fresh, "Run: python docs/make_reference.py"


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    if not (target := page.parent / file if file else page).exists():
        return False
    headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
    return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []


def functions_in_a_step():
    """Of the second, since the first also fills caches."""
    steps, depth = [], 0

    def note(frame, event, _):
        nonlocal depth
        if event == "call" and (depth or frame.f_code.co_qualname == "Loop.step"):
            steps.extend([] if depth else [set()])
            steps[-1].add(frame.f_code)
            depth += 1
        elif event == "return" and depth:
            depth -= 1

    x, y = np.ones((4, 28, 28, 1), "float32"), np.eye(4, 10)
    with tn.use_backend("numpy"):
        model, before = RECIPES["mnist-cnn"].build(x.shape[1:]), sys.getprofile()
        sys.setprofile(note)
        try:
            model.fit(x, y, batch_size=2, verbose=0)
        finally:
            sys.setprofile(before)
    return steps[1]


def test_the_reading_list_is_what_a_step_runs():
    package, functions = Path(tn.__file__).parent, functions_in_a_step()
    rows = re.findall(r"(?m)^\|.*\| `(\S+/)` \|(.*)\|$", (ROOT / "README.md").read_text("utf-8"))
    listed = [Path(folder, f"{x}.py") for folder, row in rows for x in re.findall(r"\w+", row)]
    files = {Path(code.co_filename) for code in functions}
    ran = {file.relative_to(package) for file in files if file.is_relative_to(package)}
    fast_path = {Path("own.py"), Path("compiler/shortcuts.py")}  # which the README names apart
    assert sorted(listed) == sorted(ran - fast_path)
    assert {"Dense.call", "Conv.call"} <= {code.co_qualname for code in functions}
