"""docs/results.md, and the program that writes its tables."""

from importlib import import_module
from pathlib import Path

import pytest

from rackgym.evaluation.statistics import Comparison, Estimate

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_the_readme_has_the_headline_of_the_results_page():
    readme, page = ((ROOT / name).read_text() for name in ("README.md", "docs/results.md"))
    assert import_module("studies.page").with_headline(readme, page) == readme


def test_a_section_replaces_only_its_own_tables_and_headline_row():
    def page(row, table):
        blocks = {"headline": f"[a](a.md) kept\n[b](b.md) {row}", "a/x": "kept", "b/x": table}
        return "".join(f"Prose\n<!-- {n} -->\n\n{t}\n\n<!-- end -->\n" for n, t in blocks.items())

    tables = {"headline": "[b](b.md) new", "x": "new"}
    remade = import_module("studies.page").with_section(page("old", "old"), "b", tables)
    assert remade == page("new", "new")


def test_a_shorter_wait_is_a_positive_gain():
    change = Estimate(-0.1, -0.3, -0.05)
    comparison = Comparison("fifo", change, None, "better", change)
    assert import_module("studies.tables").gain(comparison, -1) == "+10 [+5, +30] %, better"
