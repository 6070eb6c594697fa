"""Every relative link, anchor and picture exists, and every block of TOML parses."""

import re
import tomllib
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, blocks, pages_with, prose
from tests.support import ROOT

TARGET = re.compile(r"""\]\(([^)\s]+)|\b(?:src|href)="([^"]+)"|^\[[^]]+\]: (\S+)""", re.MULTILINE)


@cache
def anchors(path):
    """As GitHub makes them from headings. It numbers those that repeat."""
    found, seen = set(), Counter()
    for heading in re.findall(r"^#+ (.*)", prose(path), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def exists(page, target):
    address = urlsplit(target)
    if address.scheme:
        return True
    path = page.parent / unquote(address.path) if address.path else page
    if not (address.fragment and path.suffix == ".md"):
        return path.exists()
    return path.exists() and address.fragment in anchors(path)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose(ROOT / page))
    targets = ["".join(groups) for groups in TARGET.findall(text)]
    assert [target for target in targets if not exists(ROOT / page, target)] == []


@pytest.mark.parametrize("page", pages_with("toml"))
def test_every_block_of_toml_parses(page):
    for block in blocks(page, "toml"):
        assert tomllib.loads(block.code)
