"""Puts tables between their markers in a page, and leaves its other text alone."""

import re
from collections.abc import Mapping

_IN_README = ("score", "headline")


def _block(page: str, name: str) -> re.Match[str]:
    found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
    if not found:
        raise ValueError(f"the page has no marker <!-- {name} -->")
    return found


def _with_block(page: str, name: str, text: str) -> str:
    start, end = _block(page, name).span(1)
    return f"{page[:start]}\n{text.strip()}\n\n{page[end:]}"


def with_section(page: str, section: str, tables: Mapping[str, str]) -> str:
    """The table named `headline` replaces the headline's line that links to the section's page."""
    for name, text in tables.items():
        if name == "headline":
            lines = _block(page, name)[1].splitlines()
            (place,) = (at for at, line in enumerate(lines) if f"]({section}.md)" in line)
            page = _with_block(page, name, "\n".join([*lines[:place], text, *lines[place + 1 :]]))
        else:
            page = _with_block(page, name if name in _IN_README else f"{section}/{name}", text)
    return page


def with_headline(readme: str, page: str) -> str:
    """The README, with the page's score and headline table."""
    for name in _IN_README:
        readme = _with_block(readme, name, _block(page, name)[1].replace("](", "](docs/"))
    return readme
