"""The docs' Python runs, prints what they say it prints, and quotes the source as it is.

A `python` block that starts with a comment naming a source file is a quotation, in which a line of
`...` stands for lines left out. A page's other `python` blocks run in order as one script, which
must print each `output` block.
"""

import re
import textwrap

import pytest
from helpers import ROOT, python

QUOTATION = re.compile(r"# (tinynet/\S+\.py)\n")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"^( *```){language}\n(.*?)^\1$", page.read_text("utf-8"), re.M | re.S)
    return [textwrap.dedent(block) for _, block in found]


def flush_left(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"


@pytest.mark.parametrize(
    "name", ["README.md", "docs/internals.md", "docs/study.md", "docs/gradients.md"]
)
def test_the_code_runs(name, tmp_path):
    code = [block for block in blocks(ROOT / name, "python") if not QUOTATION.match(block)]
    if not code:
        pytest.skip(f"{name} has no Python")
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
        rest = flush_left((ROOT / file).read_text("utf-8"))
        for part in map(flush_left, re.split(r"(?m)^ *\.\.\.$", quotation)):
            assert part in rest, f"{file} no longer has:{part}"
            rest = rest[rest.index(part) + len(part) - 1 :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
