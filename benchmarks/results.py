"""Remake the tables of docs/results.md, and the README's headline.

A section that lacks a file keeps its present tables, and the command then ends with an error.
"""

import argparse
import sys
from pathlib import Path

from studies import envs, saved
from studies.page import with_headline, with_section
from studies.playing import REPOSITORY

from rackgym import UserError

PAGE, README = REPOSITORY / "docs" / "results.md", REPOSITORY / "README.md"
SECTIONS = envs.SECTIONS | saved.SECTIONS


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the public logs and feeders lie under this folder")
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    for name in saved.SECTIONS:
        saved_as = "the run folders' pattern" if name == "seeds" else "a folder with summary.json"
        parser.add_argument(f"--{name}", type=Path, help=f"{saved_as}, for that section to reuse")
    given = parser.parse_intermixed_args()
    for name in set(given.sections) - SECTIONS.keys():
        parser.error(f"there is no section {name}; choose from {', '.join(SECTIONS)}")
    return given


def main() -> None:
    given, failures = parse(), []
    for name in given.sections or SECTIONS:
        print(f"Remaking {name}.", flush=True)
        try:
            tables = SECTIONS[name](getattr(given, name) if name in saved.SECTIONS else given.data)
        except (UserError, OSError) as error:
            failures.append(f"error: {name} was not remade: {error}")
            continue
        page = with_section(PAGE.read_text(), name, tables)
        PAGE.write_text(page)
        README.write_text(with_headline(README.read_text(), page))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
