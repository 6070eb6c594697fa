"""The manual's pages, and their blocks of code."""

import re
from typing import NamedTuple

from tests.support import ROOT

PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
]
_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    code: str
    line: int
    """That of the page on which the code starts."""
    text_before: str


def blocks(page, *languages):
    """A page's blocks in these languages. One that names none has the language ''."""
    text, found = (ROOT / page).read_text(encoding="utf-8"), []
    for match in _FENCED.finditer(text):
        if match[2] in languages:
            before = text[: match.start(3)]
            code = re.sub(f"^{match[1]}", "", match[3], flags=re.MULTILINE)
            found.append(Block(code, before.count("\n") + 1, before))
    return found


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]


def prose(path):
    """A Markdown file without its blocks of code."""
    return _FENCED.sub("", path.read_text(encoding="utf-8"))
